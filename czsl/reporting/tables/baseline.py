"""Each row's paired difference from a chosen row."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from czsl.data.vocabulary import WORLDS
from czsl.evaluation.bootstrap import labels_per_image
from czsl.evaluation.metrics import PER_IMAGE, TurningPoints
from czsl.evaluation.paired import Difference, paired_differences, resampled_metrics
from czsl.reporting.tables.groups import Group
from czsl.runs.folder import RunFolder
from czsl.utils.errors import CzslError, first_few
from czsl.utils.output import isolated


class Paired(NamedTuple):
    """Of one protocol in one world."""

    baseline: Group | None = None
    differences: Mapping[Group, Mapping[str, Difference]] = {}  # by metric
    notes: Sequence[str] = ()


def can_be_paired(run: RunFolder) -> bool:
    """Whether the run stored the values per test image that a paired difference needs."""
    try:
        with np.load(run.path / "test_predictions.npz") as stored:
            return any({f"{world}_{name}" for name in PER_IMAGE} <= set(stored.files) for world in WORLDS)
    except (OSError, ValueError, EOFError, BadZipFile):
        return False


def against_baseline(groups: Sequence[Group], chosen: Sequence[RunFolder]) -> dict[str, Paired]:
    """By world. `groups` are of one protocol, and the baseline is the one that has the `chosen` runs."""
    wanted = set(chosen)
    holding = (group for group in groups if wanted.intersection([*group.runs, *group.repeats]))
    found = list({group.runs[0]: group for group in holding}.values())  # a layout may show a row twice
    if len(found) > 1:
        raise CzslError(
            f"The baseline holds several settings: {first_few([group.label for group in found], 3)}. "
            f"Set baseline= to one run, such as {found[0].runs[0].path}. Its other seeds then count too."
        )
    if not found:
        return dict.fromkeys(WORLDS, Paired(notes=["No differences: the baseline has no run on these test images."]))
    (baseline,) = found
    if not any(baseline.spread("test", world, "auc") for world in WORLDS):
        return dict.fromkeys(WORLDS, Paired(notes=["No differences: the test split has no AUC or HM."]))
    if lacking := [run for run in baseline.runs if not can_be_paired(run)]:
        raise CzslError(f"The baseline cannot be paired. {_evaluate_again(lacking)}")

    notes = [
        f"Diff is the difference from {isolated(baseline.full_label)}, with its 95% interval and p-value: a paired "
        "bootstrap over the test images, and the spread over seeds where a row has several. "
        "Seeds that both rows have are paired."
    ]
    lacking = [run for group in groups for run in group.runs if not can_be_paired(run)]
    if lacking:
        notes.append(f"Some rows have no difference. {_evaluate_again(lacking)}")
    unpaired = set(lacking)
    usable = [group for group in groups if unpaired.isdisjoint(group.runs)]
    resampled = _resampled(usable, baseline)
    paired = {}
    for world, of_world in resampled.items():
        if of_world[baseline]:
            differences = {group: paired_differences(own, of_world[baseline]) for group, own in of_world.items() if own}
            paired[world] = Paired(baseline, differences, notes)
        else:
            paired[world] = Paired(notes=["No differences: the baseline has no scores in this world."])
    return paired


def _resampled(groups: Sequence[Group], baseline: Group) -> dict[str, dict[Group, dict[int, np.ndarray]]]:
    """The `resampled_metrics` of each run, by world, row and seed."""
    first = baseline.runs[0]
    tested = first.test_predictions()
    images = np.sort(tested["images"])
    labels = labels_per_image(images.tolist()) if "attribute_kinds" in tested else 1
    found: dict[str, dict[Group, dict[int, np.ndarray]]] = {world: {g: {} for g in groups} for world in WORLDS}
    members = [(group, member) for group in groups for member in group.members]
    for group, member in members:
        stored = member.folder.test_predictions()
        order = np.argsort(stored["images"], kind="stable")
        if not np.array_equal(stored["images"][order], images):
            raise CzslError(
                f"{member.folder.path} has other test images than {first.path}. Evaluate both on one dataset."
            )
        for world in (world for world in WORLDS if member in group.members_in(world)):
            points = TurningPoints.of_images(**{name: stored[f"{world}_{name}"][order] for name in PER_IMAGE})
            found[world][group][member.seed] = resampled_metrics(points, labels_per_image=labels)
    return found


def _evaluate_again(runs: Sequence[RunFolder]) -> str:
    run = runs[0]
    checkpoint = run.provenance().get("checkpoint", run.path)
    command = shlex.join(["czsl", "evaluate", f"checkpoint={checkpoint}", f"output_dir={run.path / 'again'}"])
    return (
        f"No values per test image are stored with {first_few([str(run.path) for run in runs], 3)}. "
        f"Evaluate each again, and the report takes that result in its place: {command}"
    )
