"""Each row's paired difference from a chosen row."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from czsl.data.vocabulary import WORLDS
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
        return {f"{world}_{name}" for world in WORLDS for name in PER_IMAGE} <= run.test_predictions().keys()
    except CzslError:
        return False


def against_baseline(groups: Sequence[Group], chosen: Sequence[RunFolder]) -> dict[str, Paired]:
    """By world. `groups` are of one protocol, and the baseline is the one that has the `chosen` runs."""
    wanted = set(chosen)
    found = [group for group in groups if wanted.intersection([*group.runs, *group.repeats])]
    if len(found) > 1:
        raise CzslError(
            f"The baseline holds several settings: {first_few([group.label for group in found], 3)}. "
            f"Set baseline= to one run, such as {found[0].runs[0].path}. Its other seeds then count too."
        )
    if not found:
        return dict.fromkeys(WORLDS, Paired(notes=["No differences: the baseline has no run on these test images."]))
    (baseline,) = found
    if not baseline.spread("test", "closed", "auc"):
        return dict.fromkeys(WORLDS, Paired(notes=["No differences: the test split has no AUC or HM."]))
    if lacking := [run for run in baseline.runs if not can_be_paired(run)]:
        raise CzslError(f"The baseline cannot be paired. {_evaluate_again(lacking)}")

    notes = [
        f"Diff is the difference from {isolated(baseline.label)}, with its 95% interval: a paired bootstrap over the "
        "test images, and the spread over seeds where a row has several. Seeds that both rows have are paired."
    ]
    lacking = [run for group in groups for run in group.runs if not can_be_paired(run)]
    if lacking:
        notes.append(f"Some rows have no difference. {_evaluate_again(lacking)}")
    unpaired = set(lacking)
    usable = [group for group in groups if unpaired.isdisjoint(group.runs)]
    return {world: Paired(baseline, _differences(usable, baseline, world), notes) for world in WORLDS}


def _differences(groups: Sequence[Group], baseline: Group, world: str) -> dict[Group, dict[str, Difference]]:
    first = baseline.runs[0]
    images = np.sort(first.test_predictions()["images"])

    def points_of(run: RunFolder) -> TurningPoints:
        stored = run.test_predictions()
        order = np.argsort(stored["images"], kind="stable")
        if not np.array_equal(stored["images"][order], images):
            raise CzslError(f"{run.path} has other test images than {first.path}. Evaluate both on one dataset.")
        return TurningPoints.of_images(**{name: stored[f"{world}_{name}"][order] for name in PER_IMAGE})

    resampled = {
        group: {member.seed: resampled_metrics(points_of(member.folder)) for member in group.members}
        for group in groups
    }
    return {group: paired_differences(resampled[group], resampled[baseline]) for group in groups}


def _evaluate_again(runs: Sequence[RunFolder]) -> str:
    run = runs[0]
    checkpoint = run.provenance().get("checkpoint", run.path)
    command = shlex.join(["czsl", "evaluate", f"checkpoint={checkpoint}", f"output_dir={run.path / 'again'}"])
    return (
        f"No values per test image are stored with {first_few([str(run.path) for run in runs], 3)}. "
        f"Evaluate each again, and the report takes that result in its place: {command}"
    )
