"""Opening a dataset: everything that can be wrong with it is found in one pass and reported together."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from czsl.config.schema import DatasetSettings, Flaw
from czsl.data.dataset import Dataset, compare_with_published
from czsl.data.demo import generate_demo
from czsl.data.digests import Inspection, inspect_images, memory_file
from czsl.data.features import open_features
from czsl.data.layout import read_layout
from czsl.data.text import as_label
from czsl.data.vocabulary import SPLITS
from czsl.utils.errors import CzslError, did_you_mean, first_few
from czsl.utils.files import is_vacant, refuse_inside

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    """One kind of problem with a dataset: its description, the images or pairs that have it, and the fix."""

    what: str
    items: Sequence[str]  # nothing was found if this is empty
    fix: str
    flaw: Flaw | None = None  # its name in dataset.tolerate, if it can be tolerated

    def __str__(self) -> str:
        return f"{self.what} ({len(self.items):,}): {first_few(self.items)}."


def open_dataset(
    settings: DatasetSettings, cache_dir: Path, checked_splits: Sequence[str] = SPLITS, features: Path | None = None
) -> Dataset:
    """Reads and checks a dataset. Images outside `checked_splits` are not opened, and need not be on disk.

    With a file of `features`, those are checked in place of the images.
    """
    if settings.name == "demo" and is_vacant(settings.root):
        generate_demo(settings.root)
    dataset = read_layout(settings)
    refuse_inside(dataset.root, cache_dir=cache_dir)
    compare_with_published(dataset, settings)
    _warn_of_unused_aliases(dataset, settings)
    if features is None:
        return check_dataset(dataset, settings, memory_file(cache_dir, dataset.root), checked_splits)
    names = dataset.names_by_file()
    inspection = open_features(features).inspect({f: names[f] for s in checked_splits for f in dataset.splits[s].files})
    bad = Finding(
        f"Images without usable features in {features}",
        [f"{names[file]} ({cause})" for file, cause in inspection.bad.items()],
        "Give features under these names, or add dataset.skip_bad_images=true to go on without them.",
    )
    return replace(_checked(dataset, settings, inspection, bad, checked_splits), feature_digests=inspection.digests)


def check_dataset(
    dataset: Dataset, settings: DatasetSettings, memory: Path, checked_splits: Sequence[str] = SPLITS
) -> Dataset:
    """Raises one error that lists every problem. Returns the dataset, less its bad images if those may be skipped."""
    inspection = inspect_images((file for split in checked_splits for file in dataset.splits[split].files), memory)
    bad_images = Finding(
        "Missing or unreadable images",
        [f"{file} ({cause})" for file, cause in inspection.bad.items()],
        "Restore them, or add dataset.skip_bad_images=true to go on without them.",
    )
    return _checked(dataset, settings, inspection, bad_images, checked_splits)


def _checked(
    dataset: Dataset, settings: DatasetSettings, inspection: Inspection, bad_images: Finding, checked: Sequence[str]
) -> Dataset:
    usable = _without(dataset, inspection.bad, checked) if settings.skip_bad_images else dataset
    findings = [*([] if settings.skip_bad_images else [bad_images]), *split_findings(dataset, usable, inspection)]
    findings += _contradictions(dataset, inspection)
    if problems := not_tolerated(findings, settings.tolerated):
        raise CzslError(report(f"The dataset in {settings.root}", problems, settings.tolerate))

    if inspection.bad:
        log.warning(f"Skipped: {bad_images}")
        for before, after in zip(_gaps(dataset), _gaps(usable), strict=True):
            if len(after.items) > len(before.items):
                log.warning(f"After skipping: {after}")
    warn_of_one_sided_splits(usable)
    return usable


def split_findings(dataset: Dataset, usable: Dataset, inspection: Inspection) -> list[Finding]:
    """What is wrong with the division into splits. `usable` is the dataset less the images that are skipped."""
    parts = {"": usable} | {f" of {kind}": usable.of_kind(kind) for kind in usable.vocabulary.kinds}
    lacking = [split + name for name, part in parts.items() for split in SPLITS if not len(part.splits[split])]
    empty = Finding("Splits without images", lacking, "Each split needs some.")
    return [empty, _stray_images(dataset), *_gaps(dataset), *_leaks(dataset, inspection)]


def not_tolerated(findings: Sequence[Finding], tolerate: Sequence[Flaw]) -> list[Finding]:
    """The findings that stop a command. The tolerated ones are logged as warnings."""
    for finding in findings:
        if finding.items and finding.flaw in tolerate:
            log.warning(str(finding))
    return [finding for finding in findings if finding.items and finding.flaw not in tolerate]


def report(subject: str, problems: Sequence[Finding], tolerate: Sequence[Flaw]) -> str:
    """The error message for `problems`, with the `dataset.tolerate` that would accept those that can be."""
    lines = [f"{subject} did not pass its checks."]
    lines += [f"- {problem} {problem.fix}" for problem in problems]
    if flaws := [problem.flaw for problem in problems if problem.flaw]:
        tolerated = ",".join([*tolerate, *flaws])
        lines.append(f"To accept {' and '.join(flaws)} with a warning, add 'dataset.tolerate=[{tolerated}]'.")
    return "\n".join(lines)


def warn_of_one_sided_splits(dataset: Dataset) -> None:
    """Warns if val or test has only seen pairs, or only unseen ones."""
    for split, kind in product(("val", "test"), dataset.vocabulary.kinds or [None]):
        pairs = (dataset.of_kind(kind) if kind else dataset).splits[split].pairs
        is_seen = dataset.vocabulary.seen[pairs[:, 0], pairs[:, 1]]
        if is_seen.all() or not is_seen.any():
            lacking = "an unseen" if is_seen.all() else "a seen"
            among = f" of {kind}" if kind else ""
            log.warning(f"The {split} split has no image of {lacking} pair{among}. AUC and HM need both.")


def _warn_of_unused_aliases(dataset: Dataset, settings: DatasetSettings) -> None:
    labels = {*dataset.vocabulary.attributes, *dataset.vocabulary.objects}
    for name in sorted(settings.aliases.keys() - labels):
        hint = did_you_mean(name, labels) or did_you_mean(as_label(name), labels)
        log.warning(f"dataset.aliases names '{name}', which is no label of the dataset, so it does nothing.{hint}")


def _without(dataset: Dataset, bad: Mapping[str, str], checked_splits: Sequence[str]) -> Dataset:
    splits = dict(dataset.splits)
    skipped = Counter(dataset.skipped_images)
    for split in checked_splits:
        good = np.flatnonzero([file not in bad for file in splits[split].files])
        if len(good) < len(splits[split]):
            skipped[split] += len(splits[split]) - len(good)
            splits[split] = splits[split].select(good)
    return replace(dataset, splits=splits, skipped_images=dict(skipped))


def _stray_images(dataset: Dataset) -> Finding:
    """Such an image would leak an unseen pair into training, or could never be predicted right."""
    vocabulary = dataset.vocabulary
    strays = []
    for split, samples in dataset.splits.items():
        is_listed = vocabulary.grid("train", split)[samples.pairs[:, 0], samples.pairs[:, 1]]
        for row in np.flatnonzero(~is_listed):
            strays.append(f"{samples.names[row]} ({vocabulary.pair_name(*samples.pairs[row])}, {split})")
    return Finding("Images whose pair is not listed for their split", strays, "List the pair, or move the image.")


def _gaps(dataset: Dataset) -> Iterator[Finding]:
    vocabulary = dataset.vocabulary
    empty = []
    for split, samples in dataset.splits.items():
        # A seen pair is a candidate in every split, so listing it for val or test promises nothing.
        lacking = vocabulary.grid(split) & (split == "train" or ~vocabulary.seen)
        lacking[samples.pairs[:, 0], samples.pairs[:, 1]] = False
        empty += [f"{vocabulary.pair_name(*pair)} ({split})" for pair in np.argwhere(lacking)]
    yield Finding("Pairs without images", empty, "Add images, or remove the pairs.", "pairs_without_images")

    untrained = []
    for column, (kind, names) in enumerate([("attribute", vocabulary.attributes), ("object", vocabulary.objects)]):
        counts = np.bincount(dataset.splits["train"].pairs[:, column], minlength=len(names))
        untrained += [f"{names[index]} ({kind})" for index in np.flatnonzero(counts == 0)]
    fix = "Give each a training pair with images."
    yield Finding("Attributes and objects absent from training", untrained, fix, "untrained_primitives")


def _leaks(dataset: Dataset, inspection: Inspection) -> Iterator[Finding]:
    first: dict[Hashable, tuple[str, str]] = {}  # file or content -> the split and name it first had
    repeated = []
    identical = []
    for split, samples in dataset.splits.items():
        for name, file in zip(samples.names, samples.files, strict=True):
            earlier_split, _ = first.setdefault(file, (split, name))
            if earlier_split != split:
                repeated.append(f"{name} ({earlier_split} and {split})")
            elif file in inspection.digests:
                earlier_split, twin = first.setdefault(inspection.digests[file], (split, name))
                if earlier_split != split:
                    identical.append(f"{twin} ({earlier_split}) = {name} ({split})")
    yield Finding("Images in two splits", repeated, "Keep each in one.", "repeated_images")
    yield Finding("Identical images in two splits", identical, "Keep one of each.", "identical_images")


def _contradictions(dataset: Dataset, inspection: Inspection) -> Iterator[Finding]:
    first: dict[Hashable, tuple[str, str]] = {}  # content, or the file if unread -> the name and label it first had
    two_labels = []
    repeated = []
    for split, samples in dataset.splits.items():
        rows: set[tuple[str, str]] = set()
        for name, file, pair in zip(samples.names, samples.files, samples.pairs.tolist(), strict=True):
            label = dataset.vocabulary.pair_name(*pair)
            kind = dataset.vocabulary.kind_of(dataset.vocabulary.attributes[pair[0]])
            twin, earlier_label = first.setdefault((inspection.digests.get(file, file), kind), (name, label))
            if (file, label) in rows:
                repeated.append(f"{name} ({split})")
            elif earlier_label != label:
                two_labels.append(f"{twin} ({earlier_label}) = {name} ({label})")
            rows.add((file, label))
    yield Finding("Images with two labels", two_labels, "Keep one label for each.", "two_labels")
    yield Finding("Images listed twice in a split", repeated, "Keep one row for each.", "repeated_rows")
