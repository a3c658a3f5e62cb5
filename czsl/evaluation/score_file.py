"""Evaluates an .npz of scores from any other codebase."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from czsl.errors import CzslError, brief
from czsl.evaluation.score_matrix import evaluate_scores

REQUIRED = ("scores", "pairs", "seen", "labels")
OPTIONAL = ("candidates",)
_HOW = "Write it with numpy.savez(FILE, scores=..., pairs=..., seen=..., labels=...)."


def evaluate_score_file(path: Path, topk: int) -> dict[str, Any]:
    if not path.is_file():
        raise CzslError(f"There is no score file at {path}. Check scores=.")
    if not zipfile.is_zipfile(path):
        raise CzslError(f"{path} is not an .npz file, or is cut off. {_HOW}")
    try:
        with np.load(path, allow_pickle=False) as content:
            _check_keys(content.files)
            arrays = {name: content[name] for name in content.files}
        return evaluate_scores(**arrays, topk=topk)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise CzslError(f"{path} is damaged or holds more than plain arrays ({brief(error)}). {_HOW}") from error
    except CzslError as error:
        raise CzslError(f"{path}: {error}") from None


def _check_keys(keys: list[str]) -> None:
    if missing := [name for name in REQUIRED if name not in keys]:
        raise CzslError(f"it has no array called {' or '.join(missing)}. {_HOW}")
    # A misspelt `candidates` would otherwise turn a closed world into an open one.
    if unknown := [name for name in keys if name not in REQUIRED + OPTIONAL]:
        raise CzslError(f"{', '.join(unknown)} is not one of {', '.join(REQUIRED + OPTIONAL)}. Rename or remove it.")
