"""The searches of `czsl.retrieve`: from a text to images, and from an image to pairs and to other images."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from czsl.data.layout import read_layout
from czsl.data.vocabulary import SPLITS, World
from czsl.inference.asking import ask
from czsl.inference.embedding import embed, read_pixels, tokens_of
from czsl.inference.gallery import Describe, Entry, Gallery, database_neighbours, entries_of
from czsl.inference.image_files import ImageFiles
from czsl.inference.matches import Match, Matches, Pair, as_truth, is_right
from czsl.inference.names import Names
from czsl.inference.queries import query_for
from czsl.inference.ranking import PairRanker, calibrated_world
from czsl.inference.settings import NewNames
from czsl.inference.wording import Wording
from czsl.runs.load import LoadedModel, open_run
from czsl.utils.errors import CzslError
from czsl.utils.output import printable

log = logging.getLogger(__name__)

Among = str | ImageFiles  # a split of the dataset, or any images


class Retriever:
    def __init__(self, checkpoint: Path, changes: Mapping[str, Any]) -> None:
        self.run = open_run(checkpoint, changes)
        self.vocabulary = self.run.checkpoint.vocabulary
        self.names, self.wording = Names(self.vocabulary), Wording(self.run.checkpoint.spellings)

    @property
    def trained(self) -> LoadedModel:
        return self.run.trained

    def by_text(self, text: str, among: Among, topk: int, new_names: NewNames = "auto") -> list[Matches]:
        """ADE Fig. 5a, for each way to read `text`."""
        trained, wording, concepts = ask(self.run, lambda names: names.concepts(text), new_names)
        closed = self.run.checkpoint.calibration.get("closed")
        fusion = closed.fusion if closed else trained.model.fusions()[0]
        truths, queries = {}, {}
        for concept in concepts:
            truth = Names(trained.model.vocabulary).spelled(concept)
            kind = next(iter(truth)) if len(truth) == 1 else "pair"
            title = f"Nearest {_described(among)} to the {kind} '{wording.of(truth)}'"
            truths[title], queries[title] = truth, query_for(trained, concept, fusion)
        gallery = self._gallery(
            trained, among, lambda tokens: {title: q.scores(tokens) for title, q in queries.items()}
        )
        found = []
        for title, truth in truths.items():
            if wording.new_among(truth) and not any(is_right(entry.pair, truth) for entry in gallery.entries):
                truth = {}  # no label has the new name, so the labels cannot say what is wrong
            found.append(Matches(title, queries[title].measure, gallery.best(gallery.embeddings[title], truth, topk)))
        return found

    def by_image(
        self,
        image: Path,
        label: str | None,
        among: Among,
        topk: int,
        world: World | Literal["auto"],
        bias: float | None,
    ) -> tuple[Pair | None, list[Matches]]:
        """The image's true pair, if it is known, and ADE Fig. 5b and 5c and RAPR Fig. 4 for it."""
        truth = self.names.pair(label) if label is not None else None
        tokens = tokens_of(self.trained, read_pixels(self.trained, image)[None])
        embeddings = embed(self.trained, tokens)
        world, calibration = calibrated_world(self.run, world, bias)
        ranker = PairRanker(self.trained, world, self.vocabulary.candidates(world, "val", "test"), calibration)

        known = self._dataset_entries()
        truth = truth or _label_of(image, known)
        if truth is None:
            log.info('The image has no known label, so nothing is marked. Add label="ATTRIBUTE OBJECT" for that.')
        scores = {(best.attribute, best.object): best.score for best in ranker.rank(tokens, topk)[0]}
        pairs = [Match(None, None, pair, score, is_right(pair, as_truth(truth))) for pair, score in scores.items()]
        found = [Matches(f"Best pairs, {world} world", "score", pairs)]
        if gallery := self._gallery_if_on_disk(among, known):
            if self.trained.model.paths == ("pair",):
                log.warning("This model has no attribute or object embedding, so images are compared as whole pairs.")
            for path, matches in gallery.alike(embeddings, truth, topk, but=str(image)).items():
                found.append(Matches(f"Nearest {_described(among)} by {path}", "cosine", matches))
        files = {entry.name: entry.file for entry in known}
        return truth, found + database_neighbours(self.trained, tokens, truth, topk, files)

    def _dataset_entries(self) -> list[Entry]:
        try:
            dataset = read_layout(self.run.settings.dataset)
        except CzslError as error:
            if "dataset.root" in self.run.changes:
                raise
            log.warning("Going on without the dataset's images and labels. %s", error)
            return []
        return [entry for split in SPLITS for entry in entries_of(dataset.splits[split], dataset.vocabulary)]

    def _gallery_if_on_disk(self, among: Among, known: list[Entry]) -> Gallery | None:
        if isinstance(among, str) and not any(os.path.exists(entry.file) for entry in known):
            log.warning("Left out: the nearest %s, as they are not on disk. Set dataset.root.", _described(among))
            return None
        return self._gallery(self.trained, among)

    def _gallery(self, trained: LoadedModel, among: Among, describe: Describe | None = None) -> Gallery:
        if isinstance(among, str):
            return Gallery.of_split(trained, self.run.dataset([among]), among, describe)
        gallery = Gallery.of_files(trained, [Entry(among.name_of(file), str(file), None) for file in among], describe)
        for error in gallery.unreadable:
            log.warning("%s", printable(str(error)))
        if not gallery.entries:
            raise CzslError(f"No image in {among.path} can be read. The warnings above give the causes.")
        return gallery


def _described(among: Among) -> str:
    return f"{among} images" if isinstance(among, str) else f"images in {among.path.name}"


def _label_of(image: Path, known: list[Entry]) -> Pair | None:
    namesakes = (entry for entry in known if os.path.basename(entry.file) == image.name)
    return next((entry.pair for entry in namesakes if os.path.exists(entry.file) and image.samefile(entry.file)), None)
