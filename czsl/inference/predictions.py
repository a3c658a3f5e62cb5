"""One ranked pair of an image. Nothing here imports torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prediction:
    """A pair that an image may show. The fields are the columns of predictions.csv; `dataclasses.asdict` gives all.

    Attributes:
        attribute, object: The names as the dataset stores them, such as `navy_blue`.
        score: The model's fused score, plus the bias if the pair is unseen. It is not a probability.
        seen: Whether the model was trained on the pair.
        attribute_spelling, object_spelling: The names as the user spelt them for `czsl prepare`.
        new_names: Those of the two names that the model was not trained on.
        attribute_probability, object_probability, probability: That the attribute, the object or the pair is right.
            None where validation could not calibrate them.
    """

    attribute: str
    object: str
    score: float
    seen: bool
    attribute_spelling: str
    object_spelling: str
    new_names: tuple[str, ...] = ()
    attribute_probability: float | None = None
    object_probability: float | None = None
    probability: float | None = None
