"""The model that answers a query or a list of pairs: the trained one, widened if they hold names that it lacks."""

import logging
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from czsl.inference.names import Names, UnknownNames
from czsl.inference.settings import NewNames
from czsl.inference.wording import Wording
from czsl.runs.load import LoadedModel, StoredRun
from czsl.runs.vocabulary_resize import new_names, with_pairs
from czsl.utils.errors import CzslError, first_few
from czsl.utils.output import printable

log = logging.getLogger(__name__)

T = TypeVar("T")


class Asked(NamedTuple, Generic[T]):
    trained: LoadedModel
    wording: Wording
    read: T  # in the vocabulary of `trained`


def ask(run: StoredRun, read: Callable[[Names], T], allowed: NewNames) -> Asked[T]:
    known = run.checkpoint.vocabulary
    try:
        found = read(Names(known))
    except UnknownNames as error:
        if allowed is False:
            raise
        unknown = error
    else:
        return Asked(run.trained, Wording(run.checkpoint.spellings), found)
    if allowed == "auto" and unknown.has_slip:
        raise CzslError(f"{unknown}\nIf that is no slip but a new name, add new_names=true.")

    vocabulary = with_pairs(known, unknown.pairs)
    try:
        trained = run.widened(vocabulary, filtered=False)
    except CzslError as error:
        raise CzslError(f"{unknown}\n{error}") from error
    new = new_names(vocabulary, known)
    names = printable(first_few([f"{name} ({kind})" for kind in new for name in new[kind]]))
    log.warning("The model was not trained on %s. It goes by the words alone, and marks them as new.", names)
    wording = Wording(run.checkpoint.spellings, {kind: set(new[kind]) for kind in new})
    return Asked(trained, wording, read(Names(vocabulary)))
