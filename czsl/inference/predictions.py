"""One ranked pair of an image. Nothing here imports torch."""

from typing import Any, NamedTuple, Self


class _Ranked(NamedTuple):
    attribute: str
    object: str
    score: float  # the model's fused score, plus the bias if the pair is unseen; not a probability
    seen: bool  # whether the model was trained on the pair


class Prediction(_Ranked):
    """It unpacks and compares as `(attribute, object, score, seen)`. The rest is read by name."""

    # Calibrated on validation. None for a checkpoint without that calibration.
    probability: float | None = None
    attribute_probability: float | None = None
    object_probability: float | None = None
    new_names: tuple[str, ...] = ()  # those of its two names that the model was not trained on
    _spelt: tuple[str, str] | None = None

    @property
    def attribute_spelling(self) -> str:
        """As the user spelt it in the table or the folders that the dataset was made of."""
        return (self._spelt or self)[0]

    @property
    def object_spelling(self) -> str:
        return (self._spelt or self)[1]

    def having(self, **details: Any) -> Self:
        vars(self).update(details)
        return self

    def _replace(self, **changes: Any) -> Self:
        """The details are of one pair, so they do not pass to another."""
        changed = super()._replace(**changes)
        return changed.having(**vars(self)) if changed[:2] == self[:2] else changed

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, probability={self.probability!r})"
