"""Near-duplicates: a photo and its re-encoded or resized copies, found by comparing thumbnails."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree
from tqdm import tqdm

from czsl.data.images import load_image, map_threaded
from czsl.data.pair_files import Pair

Link = tuple[bytes, bytes]  # the digests of two images that belong in one split
Labels = Mapping[str, Pair]  # of one image, by kind of attribute

_SIDE = 16  # of the grey thumbnail. The colour one has half, as JPEG keeps colour at half the resolution.
_NEIGHBOURS = 8  # compared with each image, so that the cost stays near linear; more copies join through each other


@dataclass(frozen=True)
class _Tolerance:
    """How far the thumbnails of two copies may differ, in levels of 255."""

    grey: int  # at any pixel
    colour: int  # at any pixel, in any channel
    root_mean_square: float  # of the grey pixels
    contrast: float  # at any pixel, as a share of the image's own range: faint images differ faintly


# Set on 60 x 80 catalogue photos. A false match within a pair only keeps two images together, so this one is wide
# enough for a JPEG of half that size. Between pairs, one product in two near colours must not match.
_SAME_PAIR = _Tolerance(grey=16, colour=20, root_mean_square=3.5, contrast=1 / 3)
_OTHER_PAIR = _Tolerance(grey=4, colour=2, root_mean_square=1.0, contrast=1 / 16)


def find_near_duplicates(images: Mapping[bytes, tuple[str, Labels]]) -> list[Link]:
    """The images that show the same photo. `images` maps the digest of each to its file and its labels."""
    digests = sorted(images)
    labels = [images[digest][1] for digest in digests]
    grey = np.empty((len(digests), _SIDE, _SIDE), dtype=np.uint8)
    colour = np.empty((len(digests), _SIDE // 2, _SIDE // 2, 3), dtype=np.uint8)
    thumbnails = map_threaded(_thumbnails, [images[digest][0] for digest in digests])
    progress = tqdm(thumbnails, "Looking for copies", len(digests), leave=False, unit="image", delay=1, disable=None)
    rows_of_pair = defaultdict(list)
    for row, both in enumerate(progress):
        grey[row], colour[row] = both
        for pair in labels[row].values():
            rows_of_pair[pair].append(row)

    def agree(one: int, other: int) -> bool:
        return all(labels[other].get(kind, pair) == pair for kind, pair in labels[one].items())

    found = set(_matches(grey, colour, _OTHER_PAIR))
    for rows in rows_of_pair.values():
        alike = ((rows[one], rows[other]) for one, other in _matches(grey[rows], colour[rows], _SAME_PAIR))
        found.update(both for both in alike if agree(*both))
    return [(digests[one], digests[other]) for one, other in sorted(found)]


def linked_groups(digests: Sequence[bytes], links: Iterable[Link]) -> dict[bytes, bytes]:
    """Each digest -> the least of those that a chain of `links` joins it to, which names its group."""
    groups = DisjointSet()
    for one, other in links:
        groups.add(one)
        groups.add(other)
        groups.merge(one, other)
    least = {digest: members[0] for members in map(sorted, groups.subsets()) for digest in members}
    return {digest: least.get(digest, digest) for digest in digests}


def _thumbnails(file: str) -> tuple[np.ndarray, np.ndarray]:
    small = load_image(file, _SIDE).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return np.asarray(small.convert("L")), np.asarray(small.resize((_SIDE // 2, _SIDE // 2), Image.Resampling.BILINEAR))


def _matches(grey: np.ndarray, colour: np.ndarray, tolerance: _Tolerance) -> Iterator[tuple[int, int]]:
    """Rows of `grey` [N, 16, 16] and `colour` [N, 8, 8, 3] that match, the lower first."""
    contrast = np.ptp(colour, axis=(1, 2)).max(axis=1)
    rows = np.flatnonzero(contrast)  # an image of one colour has nothing to be recognised by
    if len(rows) < 2:
        return
    # A tree is fast only in few dimensions: [N, 19] of 4 x 4 mean greys and the mean colour.
    blocks = grey.reshape(-1, 4, _SIDE // 4, 4, _SIDE // 4).mean(axis=(2, 4)).reshape(-1, 16)
    points = np.hstack([blocks, colour.mean(axis=(1, 2))])[rows]
    reach = tolerance.root_mean_square * np.sqrt(points.shape[1])
    # The means of copies lie well within reach, so an approximate search (eps) finds them too.
    _, neighbours = KDTree(points).query(points, k=_NEIGHBOURS + 1, eps=1, distance_upper_bound=reach)
    for column in neighbours.T:
        near = np.flatnonzero((column < len(rows)) & (column != np.arange(len(rows))))
        for one, other in zip(rows[near].tolist(), rows[column[near]].tolist(), strict=True):
            greys = np.abs(grey[one].astype(np.float32) - grey[other])
            colours = np.abs(colour[one].astype(np.float32) - colour[other])
            faintest = tolerance.contrast * min(contrast[one], contrast[other])
            if (
                greys.max() <= min(tolerance.grey, faintest)
                and colours.max() <= min(tolerance.colour, faintest)
                and np.square(greys).mean() <= tolerance.root_mean_square**2
            ):
                yield min(one, other), max(one, other)
