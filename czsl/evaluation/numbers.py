"""The check that every score passes before it is ranked or saved."""

import numpy as np

from czsl.errors import CzslError


def require_numbers(values: np.ndarray, what: str = "scores") -> None:
    """-inf is allowed: it rules a pair out."""
    if not (values < np.inf).all():
        raise CzslError(
            f"The model's {what} are NaN or infinite. Try precision=fp32, or a checkpoint of another epoch."
        )
