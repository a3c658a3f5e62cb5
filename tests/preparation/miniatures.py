"""The five benchmarks in small: the real structure of their archives, and a few of their real labels."""

from dataclasses import dataclass
from itertools import product

from tests.data.builders import picture, split_files
from tests.preparation.support import below, tarred, zipped

NAMES = {
    "mit_states": (["ancient", "broken", "old"], ["building", "clock", "computer"]),
    "ut_zappos": (["Faux.Leather", "Full.grain.leather", "Suede"], ["Boots.Mid-Calf", "Sandals", "Shoes.Boat.Shoes"]),
    "cgqa": (["black", "red", "white"], ["bus", "chair", "shirt"]),
    "clothing16k": (["black", "green", "red"], ["dress", "shoes", "suit"]),
    "vaw_czsl": (["chain-link", "in_a_costume", "off_white"], ["fence", "teddy_bear", "t_shirt"]),
}


@dataclass
class Miniature:
    labels: list[tuple[str, str, str]]  # of image 0, 1, ...
    images: dict[str, bytes]  # as the archive names them
    arranged_images: dict[str, bytes]  # as the metadata names them
    splits: dict[str, bytes]


def miniature(benchmark: str) -> Miniature:
    attributes, objects = NAMES[benchmark]
    labels = [
        (attribute, obj, split)
        for (row, attribute), (column, obj) in product(enumerate(attributes), enumerate(objects))
        for split in {(0, 0): ["val"], (1, 1): ["test"]}.get((row, column), ["train", "train", "val", "test"])
    ]
    unused = [("NA", objects[0], "NA"), (attributes[0], objects[1], "NA")]
    records, images, arranged = [], {}, {}
    for number, (attribute, obj, split) in enumerate(labels + unused):
        is_flat = benchmark in ("cgqa", "vaw_czsl")
        name = f"{number:06d}.jpg" if is_flat else f"{attribute}_{obj}/{number:06d}.jpg"
        record, packed = {"image": name, "attr": attribute, "obj": obj, "set": split}, f"images/{name}"
        if benchmark == "mit_states":
            packed = f"release_dataset/images/{attribute} {obj}/{number:06d}.jpg"
        if benchmark == "ut_zappos":
            record["_image"] = f"{obj.replace('.', '/', 1).replace('.', ' ')}/A. Brand/{number:06d}.jpg"
            packed = f"ut-zap50k-images/{record['_image']}"
        records.append(record)
        images[packed] = arranged[f"images/{name}"] = picture(number)
    return Miniature(labels, images, arranged, split_files(records, "+" if benchmark == "vaw_czsl" else " "))


def archives(benchmark: str) -> dict[str, tuple[str, bytes]]:
    """Part -> the file name and content of its archive."""
    small = miniature(benchmark)
    if benchmark in ("mit_states", "ut_zappos"):
        both = below("mit-states", miniature("mit_states").splits) | below("ut-zap50k", miniature("ut_zappos").splits)
        name = "release_dataset.zip" if benchmark == "mit_states" else "ut-zap50k-images.zip"
        return {"images": (name, zipped(small.images)), "splits": ("compositional_split_natural.tar.gz", tarred(both))}
    if benchmark == "cgqa":
        return {"archive": ("cgqa.zip", zipped(below("cgqa", small.images | small.splits)))}
    if benchmark == "clothing16k":  # Google Drive cuts a large folder into several zips
        parts = enumerate([small.images, small.splits], start=1)
        return {str(n): (f"Clothing-00{n}.zip", zipped(below("Clothing", files))) for n, files in parts}
    nested = {"images.tar.gz": tarred(small.images), **small.splits}
    return {"1": ("vaw-czsl-001.zip", zipped(below("vaw-czsl", nested)))}
