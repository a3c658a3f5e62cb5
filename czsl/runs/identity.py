"""What a result depends on besides its settings: the content of its images, weights, other files and the user's code.

A path or a class name can come to mean something else, so the token cache, resumes, sweeps, evaluations and tables all
compare these digests. Comparing them needs no torch.

A key is `SUBJECT` or `SUBJECT/DETAIL`, where the subject is a config key or a `_target_`. Two records are compared on
the keys that both have, which lets a run of an earlier version be compared on what it recorded. So the digest of an
existing key must never be computed in another way: add a detail instead.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from czsl.cache.digests import Digests, digest_of, file_digests, named_files, tensor_digest
from czsl.cache.source_digests import class_digests
from czsl.config.composition import flatten
from czsl.config.schema import RunSettings
from czsl.data.dataset import Dataset
from czsl.data.digests import content_digests
from czsl.data.vocabulary import SPLITS
from czsl.runs.folder import RunFolder
from czsl.utils.errors import first_few

if TYPE_CHECKING:
    from czsl.backbones.base import Backbone

IMAGES = "dataset.root"
TRAINING_IMAGES = "training_images"  # only in an evaluation on other images than the run's own
WEIGHTS = "backbone"  # as loaded, so also those from a hub or from a path in the user's code


@dataclass(frozen=True)
class Identity:
    """The digests of a run or an evaluation, as provenance.json and a checkpoint store them."""

    input_digests: Digests = field(default_factory=dict)
    source_digests: Digests = field(default_factory=dict)  # of the classes that are not czsl's

    @classmethod
    def of(
        cls,
        settings: RunSettings,
        images: Digests,
        backbone: "Backbone | None" = None,
        without: Collection[str] = (),
    ) -> "Identity":
        """Digests what a run reads now.

        `images` is from `image_digests`. The files of the keys in `without` are not read.
        """
        inputs = images | ({WEIGHTS: _weights_digest(backbone)} if backbone is not None else {})
        for key, path in input_files(settings).items():
            if key not in without:
                inputs |= file_digests(key, path, settings.cache_dir)
        parts = [settings.backbone, settings.labels, settings.model, settings.trainer.augment]
        return cls(inputs, class_digests(parts))

    @classmethod
    def recorded_in(cls, provenance: Mapping[str, Any]) -> "Identity":
        """Reads the digests from the content of provenance.json."""
        return cls(dict(provenance.get("input_digests", {})), dict(provenance.get("source_digests", {})))

    def __or__(self, other: "Identity") -> "Identity":
        return Identity(self.input_digests | other.input_digests, self.source_digests | other.source_digests)

    def about(self, subject: str) -> Digests:
        """The digests of one subject."""
        digests = self.input_digests | self.source_digests
        return {key: digest for key, digest in digests.items() if _subject(key) == subject}

    def subjects(self) -> list[str]:
        """The config keys and classes that have a digest."""
        return list(dict.fromkeys(map(_subject, self.input_digests | self.source_digests)))

    def changed_since(self, recorded: "Identity") -> list[str]:
        """The subjects that are known to differ."""
        return [subject for subject in self.subjects() if differ(self.about(subject), recorded.about(subject))]

    def describe_changes(self, recorded: "Identity") -> str:
        """The start of a sentence, or nothing if nothing has changed."""
        changed = self.changed_since(recorded)
        classes = [subject for subject in changed if subject in self.source_digests]
        files = [subject for subject in changed if subject not in (*classes, WEIGHTS)]
        clauses = [f"the source of {first_few(classes)} has changed"] * bool(classes)
        clauses += [f"the files of {first_few(files)} have changed"] * bool(files)
        clauses += ["the backbone's weights have changed"] * (WEIGHTS in changed)
        sentence = ", and ".join(clauses)
        return sentence[:1].upper() + sentence[1:]

    def evaluated_with(self, now: "Identity", training_images: str | None) -> "Identity":
        """Of an evaluation of this run. What has changed since training is of neither version alone.

        `training_images` names the run's own images if `now` has others.
        """
        changed = now.changed_since(self)

        def merged(before: Digests, after: Digests) -> Digests:
            kept = {key: digest for key, digest in before.items() if _subject(key) not in (*changed, IMAGES)}
            mixed = [key for key in after if _subject(key) in changed and _subject(key) != IMAGES]
            return after | kept | {key: digest_of([before.get(key), after[key]]) for key in mixed}

        inputs = merged(self.input_digests, now.input_digests)
        if training_images is not None:
            inputs[TRAINING_IMAGES] = training_images
        elif agree(self.about(IMAGES), now.about(IMAGES)):
            inputs |= self.about(IMAGES)
        return Identity(inputs, merged(self.source_digests, now.source_digests))


def differ(one: Digests, other: Digests) -> bool:
    """Whether two records have different digests for a key that both hold."""
    return any(one[key] != other[key] for key in one.keys() & other.keys())


def agree(one: Digests, other: Digests) -> bool:
    """Neither this nor `differ` holds of two records that have no key in common."""
    return bool(one.keys() & other.keys()) and not differ(one, other)


def versions(records: Sequence[Digests]) -> list[str]:
    """A short name for the version of one subject in each record.

    A record that says too little to tell, as an earlier release's may, joins a version only if it fits no other.
    """
    known: list[Digests] = []
    places: dict[frozenset[tuple[str, str]], int] = {}
    for record in sorted(records, key=lambda record: (-len(record), sorted(record.items()))):
        if frozenset(record.items()) not in places:
            fitting = [place for place, version in enumerate(known) if not record or agree(version, record)]
            if len(fitting) != 1:
                fitting = [len(known)]
                known.append({})
            known[fitting[0]].update(record)
            places[frozenset(record.items())] = fitting[0]
    names = [digest_of(sorted(version.items()))[:8] if version else "unknown" for version in known]
    return [names[places[frozenset(record.items())]] for record in records]


def _subject(key: str) -> str:
    return key.partition("/")[0]


def image_digests(dataset: Dataset, with_training: bool = True) -> Digests:
    """Val and test have digests of their own, with their labels, as an evaluation reads no training image."""
    if dataset.feature_digests:  # no image is read, and the file of features has a digest of its own
        return {}
    splits = SPLITS if with_training else ("val", "test")
    contents = {split: content_digests(dataset.splits[split].files) for split in splits}
    digests = {}
    if with_training:
        digests[IMAGES] = hashlib.sha256(b"".join(b"".join(images) for images in contents.values())).hexdigest()[:16]
    for split in "val", "test":
        samples = dataset.splits[split]
        digests[f"{IMAGES}/{split}"] = digest_of([samples.names, samples.pairs.tolist(), b"".join(contents[split])])
    return digests


def input_files(settings: RunSettings) -> dict[str, Path]:
    """Every file or folder on this machine that an option names, by its key. A hub's name is none."""
    options: dict[str, Any] = {"backbone": settings.backbone, "labels": settings.labels, "model": settings.model}
    options["trainer.augment"] = settings.trainer.augment
    for source in sorted(settings.word_sources):
        options[f"word_vectors.{source}"] = str(getattr(settings.word_vectors, source, ""))
    if (earlier := settings.init_from) is not None:
        options["init_from"] = earlier if earlier.is_file() else RunFolder(earlier).best_checkpoint
    files = named_files(options)
    if (weights := files.get("backbone.pretrained")) and weights.with_name("open_clip_config.json").is_file():
        files["open_clip_config.json"] = weights.with_name("open_clip_config.json")  # it sets their preprocessing
    return files


def unread_on_restoring(settings: RunSettings, stored: Mapping[str, Any]) -> set[str]:
    """The keys whose files say nothing about a restored model. `stored` is its checkpoint's config.

    A checkpoint holds what it took from word vectors and from an earlier run. A backbone at another path may be in
    another file format, and is recognised by its weights.
    """
    before = flatten(stored)
    after = flatten(settings.to_dict())
    kept = {key for key in after if key.startswith("word_vectors.") and before.get(key) == after[key]}
    moved = {key for key in after if key.startswith("backbone.") and before.get(key) != after[key]}
    return {"init_from", *kept, *moved} - {"backbone.file"}


def _weights_digest(backbone: "Backbone") -> str:
    """Of what training leaves alone, whatever a library calls it. A transformer's unused pooler may be random."""
    import torch

    state = {name: value for name, value in backbone.state_dict().items() if torch.is_tensor(value)}
    tuned = {state[name].data_ptr() for name in backbone.tuned_names() & state.keys()}
    frozen = (tensor for name, tensor in state.items() if tensor.data_ptr() not in tuned and "pooler." not in name)
    return digest_of(sorted(set(map(tensor_digest, frozen))))
