"""Loading what other people's code saved with `torch.save`, without running any code that the file names."""

from pathlib import Path
from typing import Any

import numpy as np

from czsl.errors import CzslError, brief

_SCALAR_CODES = "?SU" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]


def load_plain(path: Path, fix: str = "Fetch the file again.") -> Any:
    """Containers, strings, numbers and tensors, on the CPU. Strings and numbers may be those of NumPy 1 or 2."""
    import torch

    scalar = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    allowed += [np.dtype, *{type(np.dtype(code)) for code in _SCALAR_CODES}]
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle raises nearly anything
        # torch's own advice for a refused pickle is to load it unsafely, so that is not repeated.
        cause = "it is not plain lists, dicts and strings" if "weights_only" in str(error) else brief(error)
        raise CzslError(f"Cannot read {path}: {cause}. {fix}") from error
