"""Labels photos with the model.onnx beside this file, and prints each one's best pair as CSV.

    python predict.py PHOTO ...

It needs only onnxruntime, NumPy and Pillow. In a program of your own, use `Tagger().tag(photos)`.
"""

import csv
import io
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

MODEL = Path(__file__).with_name("model.onnx")
BATCH_IMAGES = 16
COLUMNS = [
    *("image", "attribute", "object", "probability", "familiarity", "familiar"),
    *("attribute_spelling", "object_spelling"),
]
NOT_TEXT = re.compile(r"(?is)\s*[=+\-@'\uff1d\uff0b\uff0d\uff20].*|[\d\s.,:/%$()-]+(e[+-]?\d+)?|true|false")


class Tagger:
    """A model that `czsl export format=onnx` wrote. Its labels and its preprocessing are in the file's metadata."""

    def __init__(self, model: Path = MODEL) -> None:
        self.session = onnxruntime.InferenceSession(model, providers=onnxruntime.get_available_providers())
        self.about = json.loads(self.session.get_modelmeta().custom_metadata_map["czsl"])

    def tag(self, photos: Sequence[str | Path]) -> list[dict[str, Any]]:
        """A row for each photo, or with several kinds of attribute, for each photo and kind."""
        return self.rows(photos, [self.pixels(photo) for photo in photos])

    def rows(self, photos: Sequence[str | Path], pixels: Sequence[np.ndarray]) -> list[dict[str, Any]]:
        """As `tag`, for photos whose `pixels` are read already."""
        outputs = (output.tolist() for output in self.session.run(None, {"pixels": np.stack(pixels)}))
        rows = []
        for photo, attributes, objects, probabilities, familiarity, familiar in zip(photos, *outputs, strict=True):
            of_kinds = zip(self.about["kinds"], attributes, objects, probabilities, strict=True)
            for kind, attribute, obj, probability in of_kinds:
                names, spellings = zip(self.about["attributes"][attribute], self.about["objects"][obj], strict=True)
                cells = str(photo), *names, None if np.isnan(probability) else probability, familiarity, familiar
                rows.append(dict(zip(COLUMNS, (*cells, *spellings), strict=True)) | ({"kind": kind} if kind else {}))
        return rows

    def pixels(self, photo: str | Path) -> np.ndarray:
        """uint8 [3, crop, crop], as the model was trained to see the photo."""
        resize, crop = self.about["resize"], self.about["crop"]
        with Image.open(photo) as opened:
            if opened.format != "HEIF":
                opened.draft(None, (max(2 * resize, 512),) * 2)
            image = as_seen(opened)
        resampling = Image.Resampling[self.about["interpolation"].upper()]
        if self.about["squash"]:
            image = image.resize((crop, crop), resampling)
        else:
            width, height = (int(resize * side / min(image.size)) for side in image.size)
            left, top = round((width - crop) / 2), round((height - crop) / 2)
            image = image.resize((width, height), resampling).crop((left, top, left + crop, top + crop))
        return np.asarray(image).transpose(2, 0, 1)


def as_seen(opened: Image.Image) -> Image.Image:
    """Upright, in sRGB, with transparency on white and 16 bits scaled to 8."""
    image = ImageOps.exif_transpose(opened)
    if image.mode in ("I", "F"):
        raise ValueError("it has 32-bit values, so save it in 8 or 16 bits")
    if image.mode.startswith("I;16"):
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if profile := opened.info.get("icc_profile"):
        from PIL import ImageCms

        mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
        try:
            transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
            image = transform.apply(image.convert(mode))
        except ImageCms.PyCMSError:
            print("A damaged colour profile is ignored, as viewers do.", file=sys.stderr)
    image = image.convert("RGB")
    return image if alpha is None else Image.composite(image, Image.new("RGB", image.size, "white"), alpha)


def as_cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name, or from reading it as a number."""
    if isinstance(value, str) and NOT_TEXT.fullmatch(value):
        return f"'{value}"
    return str(value).lower() if isinstance(value, bool) else value


def main(photos: Sequence[str]) -> int:
    """Returns the exit status, which is 1 if a photo could not be read."""
    if not photos:
        print(__doc__, file=sys.stderr)
        return 2
    tagger = Tagger()
    writer = csv.DictWriter(sys.stdout, COLUMNS + ["kind"] * any(tagger.about["kinds"]), lineterminator="\n")
    writer.writeheader()
    status = 0
    for start in range(0, len(photos), BATCH_IMAGES):
        read = []
        for photo in photos[start : start + BATCH_IMAGES]:
            try:
                read.append((photo, tagger.pixels(photo)))
            except Exception as error:  # Pillow's decoders raise nearly anything on damaged bytes
                print(f"Skipping {photo}: {error}", file=sys.stderr)
                status = 1
        rows = tagger.rows(*zip(*read, strict=True)) if read else []
        writer.writerows({key: as_cell(value) for key, value in row.items()} for row in rows)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
