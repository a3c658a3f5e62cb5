"""A run as a folder for the Hugging Face Hub, with the user's own code and files, and no path of this machine."""

import ast
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from czsl.cache.digests import file_digests
from czsl.cache.source_digests import KNOWN_PACKAGES, is_installed
from czsl.config.composition import flatten, targets_in, with_changes
from czsl.config.schema import RunSettings, WandbSettings, is_among
from czsl.deployment.model_card import model_card
from czsl.runs.folder import BUNDLED, PUBLISHED_DESCRIPTION, PUBLISHED_WEIGHTS, RESULT_FILES, RunFolder, with_texts
from czsl.runs.identity import input_files
from czsl.runs.published import write_published
from czsl.runs.stored_run import StoredRun
from czsl.utils.errors import CzslError
from czsl.utils.files import FOLDER_SCHEME, as_path, write_text

log = logging.getLogger(__name__)

_LEFT_BEHIND = ("word_vectors", "init_from", "backbone.file")  # the checkpoint has what it took from these
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".t7")
_MODEL_FILES = (".json", ".safetensors", ".txt", ".model")
_KEPT_PROVENANCE = (
    *("versions", "git_commit", "device", "precision", "processes", "seed", "split_fingerprint", "comparability"),
    *("trained_parameters", "images_per_second", "knows_training_images"),
)


class HubFolder:
    """The files that publish a finished `run`. The constructor loads its model, to be sure that they will work."""

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.folder = RunFolder(run.folder)
        if run.file != self.folder.best_checkpoint or not self.folder.is_finished:
            raise CzslError(f"{run.file} has no results for a model card. Give the folder of a finished run.")
        run.load_model()
        self.inputs = {key: file for key, file in input_files(run.settings).items() if not is_among(key, _LEFT_BEHIND)}
        self.sources = dict(_own_sources(run.settings))
        self.copies = self.sources | {name: file for key in self.inputs for name, file in self._files_of(key)}
        self.names = [PUBLISHED_DESCRIPTION, PUBLISHED_WEIGHTS, "README.md", *RESULT_FILES, *self.copies]

    def write(self, folder: Path) -> None:
        """Writes the files called `names` into an empty folder."""
        for name, file in self.copies.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / name)
        checkpoint = self.run.read_training_record()
        digests = dict(checkpoint.input_digests)
        for key, path in self.inputs.items():
            log.info("%s is a local path, so %s is published too. Check that its licence allows that.", key, path)
            digests |= file_digests(key, folder / self._place_of(key), self.run.settings.cache_dir)
        checkpoint = replace(checkpoint, input_digests=digests, model=with_texts(checkpoint.model, self._portable))
        write_published(checkpoint.to_dict(), folder)

        stored = self.folder.provenance()
        provenance = {key: stored[key] for key in _KEPT_PROVENANCE if key in stored}
        provenance |= {"input_digests": digests, "source_digests": checkpoint.source_digests}
        provenance["train_minutes"] = self.folder.train_minutes()
        if "init_from" in stored:
            provenance["init_from"] = {"split_fingerprint": stored["init_from"].get("split_fingerprint")}
        config = self._config()
        results = self.folder.results()
        RunFolder(folder).write_config(config, provenance)
        RunFolder(folder).write_results(results, self.folder.test_predictions())
        write_text(
            folder / "README.md", model_card(config, checkpoint.vocabulary, results, provenance, [*self.sources])
        )

    def _config(self) -> dict[str, Any]:
        settings = self.run.settings
        cache = "~/.cache/czsl"
        root = f"{cache}/demo" if settings.dataset.name == "demo" else f"data/{settings.dataset.root.name}"
        usual = {"data_dir": "data", "dataset.root": root, "cache_dir": cache, "output_dir": None}
        usual |= {
            f"word_vectors.{key}": f"data/word_vectors/{f.name}" for key, f in settings.word_vectors.files.items()
        }
        machine = {"device": "auto", "workers": "auto", "trust_code": False, "wandb": dict(WandbSettings())}
        return with_changes(with_texts(settings.to_dict(), self._portable), usual | machine)

    def _portable(self, text: str) -> str:
        """A path becomes that of its copy in the folder, or else its last name."""
        typed = flatten(self.run.settings.to_dict())
        for key, path in self.inputs.items():
            if text in (typed.get(key), os.path.abspath(path)):
                return FOLDER_SCHEME * text.startswith(FOLDER_SCHEME) + f"./{self._place_of(key)}"
        return os.path.basename(as_path(text)) if os.path.isabs(as_path(text)) else text

    def _place_of(self, key: str) -> str:
        beside = "backbone.pretrained" if key == "open_clip_config.json" else key
        return f"{BUNDLED}/{beside}/{self.inputs[key].name}"

    def _files_of(self, key: str) -> Iterator[tuple[str, Path]]:
        path = self.inputs[key]
        files = sorted(filter(Path.is_file, path.glob("[!.]*"))) if path.is_dir() else [path]
        suffixes = {file.suffix for file in files}
        if ".safetensors" not in suffixes and not suffixes.isdisjoint(_PICKLES):
            raise CzslError(
                f"{key}={path} holds pickled weights, which are never published. Save them as safetensors, or "
                f"publish them apart, and add {key}= with their new place."
            )
        if not path.is_dir():
            yield self._place_of(key), path
        elif ".safetensors" in suffixes:
            yield from ((f"{self._place_of(key)}/{file.name}", file) for file in files if file.suffix in _MODEL_FILES)
        else:
            yield from ((f"{self._place_of(key)}/{file.name}", file) for file in files)


def _own_sources(settings: RunSettings) -> Iterator[tuple[str, Path]]:
    """The modules of the user's classes, and those that they import, unless they are installed packages."""
    waiting = []
    for target in targets_in(settings.to_dict()):
        if target.startswith("__main__.") or "<locals>" in target:
            raise CzslError(f"{target} has no module to publish. Move the class to a file of its own, and train again.")
        waiting.append(target.rpartition(".")[0])
    for name in waiting:  # it grows
        spec = None
        with suppress(ImportError, ValueError):  # `from module import name` may name no module
            spec = find_spec(name) if name.partition(".")[0] not in KNOWN_PACKAGES else None
        if spec is None or (spec.has_location and is_installed(Path(str(spec.origin)))):
            continue
        imported = [name.rpartition(".")[0]]
        if spec.has_location:
            file = Path(str(spec.origin))
            yield name.replace(".", "/") + ("/__init__.py" if spec.submodule_search_locations else ".py"), file
            imported += _imports_in(file, str(spec.parent))
        waiting += [module for module in dict.fromkeys(imported) if module and module not in waiting]


def _imports_in(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
