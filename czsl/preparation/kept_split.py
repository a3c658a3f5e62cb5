"""The split of an earlier dataset: its images and held-out pairs stay where they were, and new ones are placed."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import cycle
from pathlib import Path

from czsl.config.schema import DatasetSettings
from czsl.data.checks import Finding
from czsl.data.dataset import Dataset
from czsl.data.digests import inspect_images, memory_file
from czsl.data.layout import METADATA, has_layout, read_layout, read_manifest, read_metadata
from czsl.data.pair_files import Pair
from czsl.data.text import as_label
from czsl.preparation.config import SplitSettings
from czsl.preparation.entries import Entry
from czsl.preparation.splits import Splitter, choose_unseen
from czsl.utils.errors import CzslError, first_few

log = logging.getLogger(__name__)


class KeptSplit:
    """Where the dataset in `root`, and the versions before it, put each image and each pair."""

    def __init__(self, root: Path, cache_dir: Path, skip_bad_images: bool) -> None:
        if not has_layout(root):
            raise CzslError(f"There is no dataset in {root}. Give keep_split= the dataset.root of the earlier one.")
        dataset = read_layout(DatasetSettings(name="custom", root=root))
        self.root = root
        self.fingerprint = dataset.fingerprint()
        self.places: dict[bytes, tuple[str, Pair]] = {}  # by digest; train comes first, and wins for a copy
        self.files: dict[bytes, str] = {}
        self.labels: dict[bytes, dict[str, Pair]] = defaultdict(dict)  # by kind of attribute
        splits: dict[Pair, dict[str, None]] = defaultdict(dict)
        for digest, file, split, pair in _images(dataset, cache_dir, skip_bad_images):
            splits[pair][split] = None
            if digest:
                self.places.setdefault(digest, (split, pair))
                self.files[digest] = file
                self.labels[digest].setdefault(dataset.vocabulary.kind_of(pair[0]) or "", pair)
        for text, (split, attribute, obj) in read_manifest(root).former_images.items():
            splits[attribute, obj][split] = None
            self.places.setdefault(digest := bytes.fromhex(text), (split, (attribute, obj)))
            self.labels[digest].setdefault(dataset.vocabulary.kind_of(attribute) or "", (attribute, obj))
        self.seen = {pair for pair, own in splits.items() if "train" in own}
        self.held_out = {pair: list(own) for pair, own in splits.items() if pair not in self.seen}

    def absent_images(self, digests: Set[bytes], cache_dir: Path) -> dict[bytes, tuple[str, dict[str, Pair]]]:
        """The file and labels of each readable image that is not among `digests`. A copy may have taken its place."""
        files = {digest: file for digest, file in self.files.items() if digest not in digests and os.path.isfile(file)}
        bad = inspect_images(files.values(), memory_file(cache_dir, self.root)).bad
        return {digest: (file, self.labels[digest]) for digest, file in files.items() if file not in bad}

    def identify(self, groups: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """As `groups`, from `linked_groups`, but an old image stands for itself and for the new ones of its group."""
        old = {groups[digest]: digest for digest in reversed(self.places) if digest in groups}
        return {digest: digest if digest in self.places else old.get(group, group) for digest, group in groups.items()}

    def former_images(self, digests: Set[bytes]) -> dict[str, tuple[str, str, str]]:
        """As `Manifest.former_images`, so that an image which comes back later finds its split again."""
        return {digest.hex(): (split, *pair) for digest, (split, pair) in self.places.items() if digest not in digests}

    def extend(
        self,
        entries: Sequence[Entry],
        contents: Sequence[bytes],
        targets: Sequence[str],
        settings: SplitSettings,
        seed: int,
    ) -> list[str]:
        """The split of each entry. `targets` are the splits that the source lacks, to be cut from its training rows."""
        images = list(zip(entries, contents, strict=True))
        held_out = self.held_out_now(images)
        placed = {content: self.places[content][0] for content in contents if content in self.places}
        old = sum(content in placed for content in contents)
        log.info(f"{old:,} images keep their split in {self.root}; {len(contents) - old:,} are new.")
        if not placed:
            log.warning(f"No image is one of {self.root} or a copy of one, so only its held-out pairs are kept.")

        def is_open(entry: Entry) -> bool:
            return entry.split in (None, "train")

        new = sorted({(entry.pair, content) for entry, content in images if is_open(entry) and content not in placed})
        turns = {pair: cycle([s for s in splits if s in targets] or splits) for pair, splits in held_out.items()}
        placed |= {content: next(turns[pair]) for pair, content in new if pair in held_out}
        settled = [(e.pair, placed.get(c, e.split)) for e, c in images if c in placed or not is_open(e)]
        splitter = Splitter([(pair, content) for pair, content in new if pair not in held_out], targets, seed)
        if targets:
            self._split_new(splitter, settled, settings)
        splits = [placed.get(c) or str(splitter.moved.get(c, "train") if is_open(e) else e.split) for e, c in images]
        self.refuse_conflicts(entries, splits, held_out, targets)
        return splits

    def held_out_now(self, images: Sequence[tuple[Entry, bytes]]) -> dict[Pair, list[str]]:
        """With the new names of held-out pairs that were renamed, which their images give away."""
        known = [(entry, content) for entry, content in images if content in self.places]
        old = [(e.pair, self.places[c][0], self.labels[c].get(e.kind, e.pair)) for e, c in known]
        seen = self.seen | {pair for pair, split, _ in old if split == "train"}
        renamed = {now: self.held_out[was] for now, _, was in sorted(old) if was in self.held_out and now not in seen}
        return renamed | self.held_out

    def _split_new(
        self, splitter: Splitter, settled: Sequence[tuple[Pair, str | None]], settings: SplitSettings
    ) -> None:
        """Only pairs that are new altogether may be held out."""
        trained = Counter(pair for pair, split in settled if split == "train")
        staying = self.seen | {pair for pair, _ in settled}
        spare = {pair: count + trained[pair] for pair, count in (dict.fromkeys(trained, -1) | splitter.spare).items()}
        if wanted := round(settings.unseen_pairs * splitter.scale * len(splitter.images.keys() - staying)):
            splitter.hold_out_pairs(choose_unseen(spare, wanted, 1, staying))
        splitter.hold_out_images(settings.seen_images, least=0, trained=trained.keys())

    def refuse_conflicts(
        self, entries: Sequence[Entry], splits: Sequence[str], held_out: dict[Pair, list[str]], targets: Sequence[str]
    ) -> None:
        """Raises CzslError if the new `splits` contradict the source, or would train on a held-out pair."""
        moved, leaked = [], []
        for entry, split in zip(entries, splits, strict=True):
            if entry.split not in (None, split) and not (entry.split == "train" and split in targets):
                moved.append(f"{entry} ({entry.split}, but kept in {split})")
            elif split == "train" and entry.pair in held_out:
                leaked.append(f"{entry} ({' '.join(entry.pair)})")
        findings = [
            Finding(
                "Images that the source puts in another split",
                moved,
                f"Add keep_split={self.root} split.remake=true to ignore its split.",
            ),
            Finding("Training images that now have a held-out pair", leaked, "Remove them from the source."),
        ]
        if problems := [f"- {finding} {finding.fix}" for finding in findings if finding.items]:
            advice = "To have a new split made, add split.remake=true, without keep_split=."
            raise CzslError("\n".join([f"The split of {self.root} cannot be kept.", *problems, advice]))


def _images(dataset: Dataset, cache_dir: Path, skip_bad_images: bool) -> Iterator[tuple[bytes | None, str, str, Pair]]:
    """The digest, file, split and pair of each image. Recorded digests outlive the files that links point to."""
    root = dataset.root
    recorded = {record["image"]: record.get("czsl_digest", "") for record in read_metadata(root / METADATA)}
    images = [
        (bytes.fromhex(recorded[name]), file, split, pair)
        for split, samples in dataset.splits.items()
        for name, file, pair in zip(samples.names, samples.files, samples.pairs.tolist(), strict=True)
    ]
    inspection = inspect_images((file for digest, file, *_ in images if not digest), memory_file(cache_dir, root))
    if inspection.bad:
        problem = (
            f"These images of {root} cannot be read, so they cannot be recognised: {first_few([*inspection.bad])}."
        )
        if not skip_bad_images:
            raise CzslError(f"{problem} Restore them, or add dataset.skip_bad_images=true to take them for new ones.")
        log.warning(problem)
    attributes, objects = dataset.vocabulary.attributes, dataset.vocabulary.objects
    for digest, file, split, (attribute, obj) in images:
        pair = as_label(attributes[attribute]), as_label(objects[obj])
        yield digest or inspection.digests.get(file), file, split, pair
