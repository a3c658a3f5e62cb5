"""A dataset's size beside the published one."""

import logging

from czsl.data.dataset import Dataset
from czsl.data.settings import DatasetSettings

log = logging.getLogger(__name__)

_CGQA_RELEASES = {
    (413, 674): "This is the current C-GQA (413 x 674), as in ADE's paper and RAPR's released files.",
    (453, 870): "This looks like the C-GQA release that was replaced in 2021 (453 x 870). "
    "Its results cannot be compared with those on the current one (413 x 674).",
}


def count(dataset: Dataset) -> dict[str, int]:
    vocabulary = dataset.vocabulary
    return {
        "attributes": len(vocabulary.attributes),
        "objects": len(vocabulary.objects),
        "seen_pairs": len(vocabulary.pairs["train"]),
        **{f"{s}_unseen_pairs": int((vocabulary.grid(s) & ~vocabulary.seen).sum()) for s in ("val", "test")},
        **{f"{split}_images": len(samples) for split, samples in dataset.splits.items()},
    }


def compare_with_published(dataset: Dataset, settings: DatasetSettings) -> None:
    if settings.name == "cgqa" and dataset.vocabulary.shape in _CGQA_RELEASES:
        log.info(_CGQA_RELEASES[dataset.vocabulary.shape])
    found = count(dataset)
    differences = [
        f"{found[key]:,} {key.replace('_', ' ')} (published: {value:,})"
        for key, value in _published(settings).items()
        if found[key] != value
    ]
    if differences:
        log.warning(f"This copy of {settings.name} has {', '.join(differences)}. Results may not be comparable.")


def statistics_table(dataset: Dataset, settings: DatasetSettings) -> str:
    published = _published(settings)
    lines = [f"{'':<18}{'found':>10}{'published' if published else '':>11}"]
    for key, value in count(dataset).items():
        beside = f"{published[key]:,}" if key in published else ""
        lines.append(f"{key.replace('_', ' '):<18}{value:>10,}{beside:>11}")
    return "\n".join(line.rstrip() for line in lines)


def _published(settings: DatasetSettings) -> dict[str, int]:
    return settings.published.model_dump(exclude_none=True) if settings.published else {}
