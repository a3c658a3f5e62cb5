"""Measures peak memory with untrained models, each in a process of its own. docs/results.md gives the figures.

python scripts/memory.py step [METHOD ...] [KEY=VALUE ...]
    A training step of each method's C-GQA experiment, at full size. By default, RAPR's.
python scripts/memory.py pairs MODEL ... [--clip NAME] [KEY=VALUE ...]
    C-GQA's 278,362 pairs for 256 images, on ResNet-18 or the given CLIP. MODEL may be a class, as module.Name.
python scripts/memory.py evaluate [--pairs all_pairs.tsv] [--times 1 10] [KEY=VALUE ...]
    A whole czsl evaluate at C-GQA's sizes. By default, of +experiment=ade_demo.
python scripts/memory.py names [KEY=VALUE ...]
    A whole czsl train of CompCos on 2,000 x 2,000 names, with both worlds.
"""

import argparse
import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from benchmark_cases import footprints
from benchmark_cases.measuring import Setup
from benchmark_cases.workloads import CGQA, image_files, labelled, vocabulary_of

from czsl.data.layout import Record, write_layout
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.utils.device import Runtime
from czsl.utils.errors import brief

CGQA_IMAGES = {"val": 7280, "test": 5098}
SMALL_IMAGES = "backbone.resize=32", "backbone.crop=32"
MANY_NAMES, FEW_IMAGES = (2000, 2000, 2100, 32), 64
COMPCOS = "model=compcos", "backbone=resnet18", "backbone.random_weights=true", "labels.vectors=random"


def evaluation(folder: Path, vocabulary: Vocabulary, times: int, overrides: list[str]) -> None:
    """A whole `czsl evaluate` in a process of its own, with `times` as many images as C-GQA has in val and test."""
    rng, seen = np.random.default_rng(0), vocabulary.pairs["train"]
    pairs = {"train": seen}
    for split, images in CGQA_IMAGES.items():
        pairs[split] = np.resize(np.concatenate([vocabulary.pairs[split], rng.choice(seen, 1000)]), (times * images, 2))
    data, run = _dataset(folder, vocabulary, pairs), folder.parent / "run"
    if not run.exists():  # one model serves every size, as the pairs are the same
        places = data, f"output_dir={run}", f"cache_dir={folder / 'cache'}"
        _run("czsl.train", *overrides, *SMALL_IMAGES, "trainer.epochs=0", *places)
    fresh = [f"output_dir={folder / 'evaluated'}", f"cache_dir={folder / 'empty_cache'}"]
    cost = _run("czsl.evaluate", f"checkpoint={run}", data, *fresh)
    print(f"{len(pairs['test']):,} test images, {np.prod(vocabulary.shape):,} pairs: {cost}", flush=True)


def many_names(folder: Path, overrides: list[str]) -> None:
    vocabulary = vocabulary_of(*MANY_NAMES)
    held_out = {split: labelled(vocabulary, split, FEW_IMAGES) for split in ("val", "test")}
    data = _dataset(folder, vocabulary, {"train": vocabulary.pairs["train"], **held_out})
    places = data, f"output_dir={folder / 'run'}", f"cache_dir={folder / 'cache'}"
    cost = _run("czsl.train", *COMPCOS, *SMALL_IMAGES, "trainer.epochs=1", *places, *overrides)
    print(f"{np.prod(vocabulary.shape):,} pairs, {FEW_IMAGES} images in validation and in test: {cost}")


def _dataset(folder: Path, vocabulary: Vocabulary, pairs: Mapping[str, np.ndarray]) -> str:
    """Writes an image for each of a split's pairs, and returns the override that names the dataset."""
    (folder / "data/images").mkdir(parents=True)
    samples = image_files(folder / "data/images", np.concatenate([pairs[split] for split in SPLITS]), (32, 32))
    splits = [split for split in SPLITS for _ in pairs[split]]
    records: list[Record] = [
        {"image": name, "attr": vocabulary.attributes[attribute], "obj": vocabulary.objects[obj], "set": split}
        for name, (attribute, obj), split in zip(samples.names, samples.pairs, splits, strict=True)
    ]
    write_layout(folder / "data", records)
    return f"dataset.root={folder / 'data'}"


def _run(*command: str) -> str:
    """Runs a module, and says what that cost."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, "-m", *command], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(output.read())
    return _cost(started, usage)


def _cost(started: float, usage: resource.struct_rusage) -> str:
    seconds, peak = time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{seconds:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of processor time), peak {peak / 1e9:.2f} GB"


def _measured(work: Callable[[Setup, str], str], name: str, folder: Path, device: str) -> str:
    logging.disable(logging.WARNING)  # of the random weights, and of the metrics that they give
    started, line = time.perf_counter(), work(Setup(Runtime.choose(device), folder), name)
    if getattr(work, "func", None) is footprints.training_step:  # which resets the process's peak
        return line
    return f"{line}, {_cost(started, resource.getrusage(resource.RUSAGE_SELF))}"


def _each_apart(work: Callable[[Setup, str], str], names: list[str], folder: Path, device: str) -> bool:
    """Says whether all could be measured. One that fails, as for want of memory, does not stop the others."""
    failures = 0
    for name in names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            outcome = process.submit(_measured, work, name, folder, device)
        error = outcome.exception()
        failures += error is not None
        print(f"{name}: {outcome.result() if error is None else f'failed: {brief(error)}'}", flush=True)
    return not failures


def _split_at_random(path: Path) -> Vocabulary:
    """Holds out as many pairs as C-GQA does, and keeps every attribute and object in training."""
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    pairs = [(attribute, obj) for attribute, obj in rows]
    needed = {pair for column in (0, 1) for pair in {pair[column]: pair for pair in pairs}.values()}
    spare = sorted(set(pairs) - needed)
    held_out = [spare[index] for index in np.random.default_rng(0).permutation(len(spare))[: 2 * CGQA[3]]]
    return Vocabulary.from_names({"train": set(pairs) - set(held_out), "val": held_out[::2], "test": held_out[1::2]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["step", "pairs", "evaluate", "names"])
    parser.add_argument("words", nargs="*", metavar="NAME | KEY=VALUE")
    parser.add_argument("--clip", help="for pairs: the backbone.name of a small CLIP")
    parser.add_argument(
        "--pairs", type=Path, help="a line of attribute, tab, object per pair; by default made-up names"
    )
    parser.add_argument("--times", type=int, nargs="+", default=[1], help="multiples of C-GQA's numbers of images")
    parser.add_argument("--device", default="auto", help="for step and pairs")
    arguments = parser.parse_intermixed_args()
    names = [word for word in arguments.words if "=" not in word]
    overrides = [word for word in arguments.words if "=" in word]
    if arguments.what == "pairs" and not names:
        parser.error("pairs needs the name of a model")
    if names and arguments.what in ("evaluate", "names"):
        parser.error(f"{arguments.what} takes only KEY=VALUE, not {names[0]}")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "names":
            many_names(Path(folder), overrides)
        elif arguments.what == "evaluate":
            vocabulary = _split_at_random(arguments.pairs) if arguments.pairs else vocabulary_of(*CGQA)
            for times in arguments.times:
                evaluation(Path(folder, str(times)), vocabulary, times, overrides or ["+experiment=ade_demo"])
        else:
            work = partial(footprints.training_step, overrides=overrides)
            if arguments.what == "pairs":
                work = partial(footprints.all_pairs, overrides=overrides, clip=arguments.clip)
            sys.exit(not _each_apart(work, names or ["rapr"], Path(folder), arguments.device))


if __name__ == "__main__":
    main()
