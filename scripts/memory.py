"""Measures peak memory at C-GQA's sizes, with untrained models. docs/performance.md gives the figures.

python scripts/memory.py step [KEY=VALUE ...]
python scripts/memory.py evaluate [--pairs all_pairs.tsv] [--times 1 10] [KEY=VALUE ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import cast

import numpy as np
import torch
from benchmark_cases.measuring import Setup, with_peak_memory
from benchmark_cases.workloads import CGQA, image_files, model_for, vocabulary_of

from czsl.data.dataset import Samples
from czsl.data.layout import Record, write_layout
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.models.rapr import Rapr
from czsl.runtime import Runtime

CGQA_IMAGES = {"val": 7280, "test": 5098}
SMALL_RUN = "backbone.resize=32", "backbone.crop=32", "trainer.epochs=0"


def training_step(setup: Setup, overrides: list[str]) -> None:
    """One forward and backward pass of `rapr_cgqa`, with databases of their full size."""
    vocabulary, device = vocabulary_of(*CGQA), setup.runtime.device
    built, settings = model_for(setup, vocabulary, "+experiment=rapr_cgqa", *overrides)
    model, seen = cast(Rapr, built).train(), vocabulary.pairs["train"]
    for database, primitives in zip((model.retrieval.attribute, model.retrieval.object), vocabulary.shape, strict=True):
        rows = np.arange(primitives * settings.model["images_per_primitive"]) % len(seen)
        database.choose(Samples([""] * len(seen), [], seen), rows)
        database.embeddings = torch.randn(len(rows), model.labels.width, device=device)
    images, side = settings.trainer.batch_size, model.backbone.preprocessing.crop
    pixels = torch.randint(256, (1, images, 3, side, side), dtype=torch.uint8, device=device)
    pairs = torch.from_numpy(seen[:images]).to(device)

    def step() -> None:
        with setup.runtime.autocast():
            loss = model(pixels, pairs, torch.arange(images, device=device)).total
        loss.backward()

    weights = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
    trained = sum(parameter.nbytes for parameter in model.parameters() if parameter.requires_grad)
    peak = with_peak_memory(step, device)[1] or float("nan")
    print(f"weights {weights / 1e9:.2f} GB, Adam {2 * trained / 1e9:.2f} GB, a step {peak / 1e3:.2f} GB")


def evaluation(folder: Path, vocabulary: Vocabulary, times: int, overrides: list[str]) -> None:
    """A whole `czsl.evaluate` in a process of its own, with `times` as many images as C-GQA has in val and test."""
    rng, seen = np.random.default_rng(0), vocabulary.pairs["train"]
    pairs = {"train": seen}
    for split, images in CGQA_IMAGES.items():
        pairs[split] = np.resize(np.concatenate([vocabulary.pairs[split], rng.choice(seen, 1000)]), (times * images, 2))
    (folder / "data/images").mkdir(parents=True)
    samples = image_files(folder / "data/images", np.concatenate([pairs[split] for split in SPLITS]), (32, 32))
    splits = [split for split in SPLITS for _ in pairs[split]]
    records: list[Record] = [
        {"image": name, "attr": vocabulary.attributes[attribute], "obj": vocabulary.objects[obj], "set": split}
        for name, (attribute, obj), split in zip(samples.names, samples.pairs, splits, strict=True)
    ]
    write_layout(folder / "data", records)
    data, run = f"dataset.root={folder / 'data'}", folder.parent / "run"
    if not run.exists():  # one model serves every size, as the pairs are the same
        _run("czsl.train", *overrides, *SMALL_RUN, data, f"output_dir={run}", f"cache_dir={folder / 'cache'}")
    started = time.perf_counter()
    fresh = [f"output_dir={folder / 'evaluated'}", f"cache_dir={folder / 'empty_cache'}"]
    processor_seconds, peak = _run("czsl.evaluate", f"checkpoint={run}", data, *fresh)
    seconds = time.perf_counter() - started
    print(
        f"{len(pairs['test']):,} test images, {np.prod(vocabulary.shape):,} pairs: {seconds:.0f} s "
        f"({processor_seconds:.0f} s of processor time), peak {peak / 1e9:.2f} GB",
        flush=True,
    )


def _run(*command: str) -> tuple[float, int]:
    """The processor seconds and peak bytes of a command."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, "-m", *command], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(output.read())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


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
    parser.add_argument("what", choices=["step", "evaluate"])
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="for evaluate: by default +experiment=ade_demo"
    )
    parser.add_argument(
        "--pairs", type=Path, help="a line of attribute, tab, object per pair; by default made-up names"
    )
    parser.add_argument("--times", type=int, nargs="+", default=[1], help="multiples of C-GQA's numbers of images")
    parser.add_argument("--device", default="auto", help="for step")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "step":
            training_step(Setup(Runtime.choose(arguments.device), Path(folder)), arguments.overrides)
            return
        vocabulary = _split_at_random(arguments.pairs) if arguments.pairs else vocabulary_of(*CGQA)
        for times in arguments.times:
            evaluation(Path(folder, str(times)), vocabulary, times, arguments.overrides or ["+experiment=ade_demo"])


if __name__ == "__main__":
    main()
