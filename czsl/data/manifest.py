"""`czsl.json`: what `prepare` knew of a dataset that the field's layout has no place for."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from czsl.data.dataset import UNSPLIT
from czsl.errors import CzslError
from czsl.files import write_json

MANIFEST = "czsl.json"  # only in datasets that we wrote
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    skipped_images: dict[str, int] = field(default_factory=dict)  # the source's bad images, by split
    spellings: dict[str, dict[str, str]] = field(default_factory=dict)  # as in `Dataset`
    kept_fingerprint: str | None = None  # of the dataset whose split this one extends
    split: dict[str, Any] = field(default_factory=dict)  # the seed and the shares, if `prepare` made the split
    # Digest in hex -> split, attribute and object, of images that only earlier versions of the dataset had.
    former_images: dict[str, tuple[str, str, str]] = field(default_factory=dict)


def read_manifest(root: Path) -> Manifest:
    path = root / MANIFEST
    if not path.exists():
        return Manifest()
    try:
        content = json.loads(path.read_bytes())
        if (version := int(content["format_version"])) > FORMAT_VERSION:
            raise CzslError(
                f"{root} has dataset format {version}; this czsl reads up to {FORMAT_VERSION}. Upgrade czsl."
            )
        counts = content.get("skipped_by_split") or {UNSPLIT: content.get("skipped_images", 0)}
        spellings = content.get("spellings", {})
        return Manifest(
            {split: int(count) for split, count in counts.items() if count},
            {kind: {name: str(spelt) for name, spelt in names.items()} for kind, names in spellings.items()},
            content.get("kept_fingerprint"),
            dict(content.get("split", {})),
            {digest: (split, a, o) for digest, (split, a, o) in content.get("former_images", {}).items()},
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CzslError(f"{path} is damaged. Delete it, or prepare the dataset again.") from error


def write_manifest(root: Path, **provenance: Any) -> None:
    write_json(root / MANIFEST, {"format_version": FORMAT_VERSION, **provenance})
