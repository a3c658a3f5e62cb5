"""Paired differences: their interval, on simulated methods, and `baseline=`."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from czsl import CzslError
from czsl.cli.console import format_results
from czsl.evaluation.metrics import TurningPoints
from czsl.evaluation.paired import paired_differences, resampled_metrics
from czsl.report import main
from czsl.reporting.tables import compare
from czsl.runs.folder import RunFolder, find_runs
from tests.helpers import finished_run
from tests.reporting.support import csv_rows, rows, write_run

IS_SEEN = np.arange(600) % 2 == 0
SHARED_PART, OWN_PART, SEED_PART = np.sqrt([0.7, 0.15, 0.15])  # of an image's margin, whose variance is 1
APART, SHARED, OVERLAPPING = ([0, 1, 2], [3, 4, 5]), ([0, 1, 2], [0, 1, 2]), ([0, 1, 2], [1, 2, 3])


def simulated(skill, difficulty, rng, seeds=1, seed_spread=0.0, luck=None):
    """Per seed, the values per image. An image's margin is normal around the seed's skill, to which `luck` adds."""
    of_method = SHARED_PART * difficulty + OWN_PART * rng.normal(size=len(IS_SEEN))
    runs = []
    for seed in range(seeds):
        of_seed = rng.normal(skill + (luck[seed] if luck else 0), seed_spread)
        margins = of_seed + of_method + SEED_PART * rng.normal(size=len(IS_SEEN))
        turning_points = np.where(IS_SEEN, margins, -margins)
        runs.append({"turning_point": turning_points, "gap": turning_points, "is_seen": IS_SEEN})
    return runs


def expected(skill, seed_spread):
    """AUC is the chance that a seen and an unseen margin have a positive sum. The best HM is at bias 0."""
    return 100 * stats.norm.cdf([2 * skill / np.sqrt(2 + 4 * seed_spread**2), skill / np.sqrt(1 + seed_spread**2)])


def coverage(trials, resamples, seeds, seed_spread, shared_spread=0.0):
    """`seeds` are those of each method. A seed's luck, of the size `shared_spread`, is the same in both."""
    rng, covered, spread = np.random.default_rng(0), [], np.hypot(seed_spread, shared_spread)
    truths = expected(0.2, spread) - expected(0.1, spread)
    for _ in range(trials):
        difficulty = rng.normal(size=len(IS_SEEN))
        luck, both = rng.normal(0, shared_spread, 6) if shared_spread else np.zeros(6), []
        for skill, own in zip((0.2, 0.1), seeds, strict=True):
            runs = simulated(skill, difficulty, rng, len(own), seed_spread, [luck[seed] for seed in own])
            resampled = (resampled_metrics(TurningPoints.of_images(**run), resamples) for run in runs)
            both.append(dict(zip(own, resampled, strict=True)))
        found = paired_differences(*both).values()
        covered.append([low <= truth <= high for (_, low, high, _), truth in zip(found, truths, strict=True)])
    return 100 * np.mean(covered, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seeds", "seed_spread", "shared_spread"),
    [(([0], [0]), 0, 0), (APART, 0, 0), (APART, 0.05, 0), (SHARED, 0.02, 0.05), (OVERLAPPING, 0.02, 0.05)],
)
def test_the_interval_covers_a_known_difference_in_95_percent_of_trials(seeds, seed_spread, shared_spread):
    found = coverage(1000, 100, seeds, seed_spread, shared_spread)
    print(found)
    assert found == pytest.approx([95, 95], abs=2)


def test_the_interval_covers_a_known_difference_in_most_of_a_few_trials():
    assert coverage(80, 25, ([0, 1], [2, 3]), 0.05).min() >= 85


def interval_by_seeds(ours, theirs):
    """Of two rows' AUCs by seed, where every resample of the images gives the same."""
    both = ({seed: np.full((2, 5), auc) for seed, auc in row.items()} for row in (ours, theirs))
    return paired_differences(*both)["auc"][1:]


def interval_and_p(test):
    return (*test.confidence_interval(), test.pvalue)


@pytest.mark.parametrize("first_seed", [2, 3])
def test_where_at_most_one_seed_is_shared_the_interval_is_welchs(first_seed):
    ours, theirs = [31.0, 34.0, 30.0], [28.0, 28.5]
    found = interval_by_seeds(dict(enumerate(ours)), dict(enumerate(theirs, first_seed)))
    assert found == pytest.approx(interval_and_p(stats.ttest_ind(ours, theirs, equal_var=False)))


def test_where_the_seeds_are_shared_the_interval_is_the_paired_t_tests():
    ours, theirs = [31.01, 35.0, 29.93], [31.0, 35.0, 30.0]
    found = interval_by_seeds(dict(enumerate(ours)), dict(reversed(list(enumerate(theirs)))))
    assert found == pytest.approx(interval_and_p(stats.ttest_rel(ours, theirs)))


def test_a_further_seed_of_one_row_leaves_the_others_paired():
    theirs = dict(enumerate([31.0, 35.0, 30.0, 28.0, 33.0, 36.0]))
    ours = {seed: auc + 0.01 * seed for seed, auc in theirs.items() if seed}
    unpaired = stats.ttest_ind([*ours.values()], [*theirs.values()], equal_var=False).confidence_interval()
    assert np.ptp(interval_by_seeds(ours, theirs)[:2]) < 0.4 * np.ptp(unpaired)


def stored(values, order=slice(None)):
    arrays = {f"{world}_{name}": array for world in ("closed", "open") for name, array in values.items()}
    arrays["images"] = np.array([f"{number}.jpg" for number in range(len(IS_SEEN))])
    return {name: array[order] for name, array in arrays.items()}


@pytest.fixture
def methods():
    rng = np.random.default_rng(1)
    difficulty = rng.normal(size=len(IS_SEEN))
    return simulated(0.1, difficulty, rng, seeds=2), simulated(0.3, difficulty, rng)


def test_the_command_adds_each_rows_difference_and_the_baselines_own_is_exactly_0(add_run, tmp_path, methods, capsys):
    weak, (strong,) = methods
    for seed, values in enumerate(weak):
        write_run(tmp_path / f"elsewhere/{seed}", {"seed": seed}, stored=stored(values))
    add_run({"trainer.lr": 0.1}, val=40.0, stored=stored(strong, np.random.default_rng(0).permutation(len(IS_SEEN))))
    main([f"runs={tmp_path / 'runs'}", f"baseline={tmp_path / 'elsewhere'}", "html=false"])

    better, baseline, *_ = csv_rows(tmp_path / "runs")
    columns = [f"{metric}_diff{end}" for metric in ("auc", "hm") for end in ("", "_low", "_high")]
    assert [baseline[column] for column in columns] == ["0.0"] * 6
    value, low, high = (float(better[column]) for column in columns[:3])
    aucs = [100 * TurningPoints.of_images(**values).curve().auc for values in (strong, *weak)]
    assert value == pytest.approx(aucs[0] - np.mean(aucs[1:]))
    assert 0 < low < value < high
    assert (float(better["auc_diff_p"]) < 0.05, baseline["auc_diff_p"]) == (True, "1.0")
    assert f"{value:+.2f} ({low:+.2f} to {high:+.2f}, p" in capsys.readouterr().out
    assert f"${value:+.2f}$" in (tmp_path / "runs/comparison.tex").read_text()


def test_an_ablation_that_changes_little_gets_a_narrow_interval_however_much_its_seeds_differ(add_run, tmp_path):
    rng = np.random.default_rng(2)
    for seed, values in enumerate(simulated(0.1, rng.normal(size=len(IS_SEEN)), rng, seeds=2, luck=[0, 0.3])):
        baseline = add_run({"seed": seed}, stored=stored(values))
        nudged = values["gap"] + rng.normal(0, 0.005, len(IS_SEEN))
        add_run({"seed": seed, "trainer.lr": 0.1}, stored=stored(values | {"gap": nudged, "turning_point": nudged}))
    compare(find_runs(tmp_path), baseline=[baseline]).write(tmp_path)
    ablation = next(row for row in csv_rows(tmp_path) if row["label"] == "ade lr=0.1")
    assert -1 < float(ablation["auc_diff_low"]) < 0 < float(ablation["auc_diff_high"]) < 1


def test_few_test_images_give_a_difference_and_no_interval_even_where_one_was_stored(add_run, tmp_path, methods):
    (weak, _), (strong,) = methods
    runs = [add_run({"trainer.lr": lr}, stored=stored(values, slice(39))) for lr, values in ((1, weak), (2, strong))]
    for run in runs:
        results = run.results()
        for metrics in results["test"].values():
            metrics |= {"seen_images": 20, "unseen_images": 19}
        run.write_results(results, run.test_predictions())
        assert " to " not in format_results({"test": results["test"]})
    comparison = compare(runs, baseline=runs[:1])
    comparison.write(tmp_path)
    assert {row[column] for row in csv_rows(tmp_path) for column in row if column.endswith(("_low", "_high"))} == {""}
    interval, difference, _ = rows(comparison)[2][-3:]
    assert (interval, difference) == ("-", f"{float(csv_rows(tmp_path)[1]['auc_diff']):+.2f}")


def test_the_difference_of_two_trained_runs_is_that_of_their_results(tmp_path):
    ade, rapr = (RunFolder(finished_run(model)) for model in ("ade", "rapr"))
    compare([rapr], baseline=[ade]).write(tmp_path)
    found = {row["world"]: row for row in csv_rows(tmp_path) if row["label"] == "rapr"}
    for world, metric in product(("closed", "open"), ("auc", "hm")):
        ours, theirs = (run.results()["test"][world][metric] for run in (rapr, ade))
        assert float(found[world][f"{metric}_diff"]) == pytest.approx(ours - theirs)


def test_pairing_narrows_the_interval(methods):
    (weak, _), (strong,) = methods
    ours, theirs = (resampled_metrics(TurningPoints.of_images(**values), 200) for values in (strong, weak))
    _, low, high, _ = paired_differences({0: ours}, {0: theirs})["auc"]
    assert high - low < 0.7 * 2 * 1.96 * np.hypot(ours[0].std(), theirs[0].std())


def test_a_run_without_values_per_image_says_how_to_get_them_and_the_new_result_takes_its_place(add_run, methods):
    (values, _), _ = methods
    old, new = add_run(), add_run({"trainer.lr": 0.1}, stored=stored(values))
    advice = f"czsl evaluate checkpoint={old.path} output_dir={old.path / 'again'}"
    with pytest.raises(CzslError, match=advice):
        compare([new], baseline=[old])
    comparison = compare([old, new], baseline=[new])
    assert advice in comparison.as_text()
    assert sorted(row[-1] for row in rows(comparison)[1:3]) == ["-", "0"]

    again = write_run(old.path / "again", stored=stored(values))
    (again.path / "metrics.jsonl").unlink()  # an evaluation has none
    assert [row[-1] for row in rows(compare([new], baseline=find_runs(old.path)))[1:3]] == ["0", "0"]


def test_a_baseline_that_cannot_serve_is_refused(add_run, methods):
    values = stored(methods[1][0])
    one, other = add_run(stored=values), add_run({"trainer.lr": 0.1}, stored=values)
    renamed = add_run({"trainer.lr": 0.2}, stored=values | {"images": np.char.add("x", values["images"])})
    unfinished = add_run({"seed": 1})
    unfinished.mark_unfinished()
    for baseline, message in [
        ([one, other], "several settings"),
        ([add_run(split="b" * 16, stored=values)], "another dataset, split or topk"),
        ([unfinished], "is unfinished"),
        ([renamed], "other test images"),
    ]:
        with pytest.raises(CzslError, match=message):
            compare([one], baseline=baseline)
