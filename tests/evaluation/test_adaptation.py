import csv
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import czsl
from czsl import evaluate, report
from czsl.config.composition import compose
from czsl.config.schema import AdaptationSettings
from czsl.evaluation.adaptation import Choice, prior_shifts, tomcat
from czsl.runs.folder import RunFolder
from tests.helpers import finished_run
from tests.kinds import kinds_run
from tests.plain.tomcat import adapted_scores

SETTINGS = AdaptationSettings(**compose("evaluate", [])["adaptation"])


def embeddings():
    generator = torch.Generator().manual_seed(0)
    return (F.normalize(torch.randn(count, 6, generator=generator), dim=1) for count in (40, 7))


def adapted(model, folder, *overrides):
    evaluate.main([f"checkpoint={finished_run(model)}", "adapt=tomcat", f"output_dir={folder}", *overrides])
    return RunFolder(Path(folder))


def test_the_scores_are_those_of_the_plain_steps():
    images, table = embeddings()
    others = SETTINGS.beta, SETTINGS.theta, SETTINGS.alignment, SETTINGS.weight_decay
    expected = adapted_scores(images, table, 20, 1e-2, 1.25, *others)
    assert (expected - 20 * images @ table.T).abs().mean() > 0.2
    torch.testing.assert_close(tomcat(images, table, 20, Choice(1e-2, 1.25), SETTINGS), expected, atol=2e-3, rtol=0)


def test_the_first_image_gains_alpha_on_its_best_pair_and_later_images_change_no_earlier_score():
    images, table = embeddings()
    scores, plain = tomcat(images, table, 20, Choice(1e-2, 0.5), SETTINGS), 20 * table @ images[0]
    torch.testing.assert_close(scores[0], plain + 0.5 * (plain == plain.max()))
    changed = tomcat(torch.cat([images[:20], -images[20:]]), table, 20, Choice(1e-2, 0.5), SETTINGS)
    assert torch.equal(changed[:20], scores[:20])


@pytest.mark.parametrize("model", ["rapr", "blend", "tandem"])
def test_without_a_step_or_a_queue_the_results_are_the_runs(model):
    results = adapted(model, "out", "adaptation.lr=0", "adaptation.alpha=0").results()
    for world, expected in RunFolder(finished_run(model)).results()["test"].items():
        assert results["test"][world]["exact_auc"] == pytest.approx(expected["exact_auc"])
        assert results["test"][world]["calibration"]["bias"] == pytest.approx(expected["calibration"]["bias"], abs=1e-4)


def test_a_splits_scores_are_the_adapted_cosines_in_the_seeded_order_with_validations_choice():
    given = "adaptation.lr=[0,1e-2]", "adaptation.alpha=1", "adaptation.order=3", "save_scores=true"
    results = adapted("csp", "out", *given).results()
    rates = [adapted("csp", f"at{lr}", f"adaptation.lr={lr}", *given[1:3]).results() for lr in (0, 1e-2)]
    assert results["test"]["open"] == max(rates, key=lambda own: own["val"]["open"]["auc"])["test"]["open"]

    model, stored = czsl.load(finished_run("csp")).model, np.load("out/scores_test_open.npz")
    with torch.no_grad():
        table = F.normalize(model.labels.pair_table(torch.from_numpy(stored["pairs"])), dim=1)
    images = F.normalize(torch.from_numpy(np.load("out/embeddings_test.npz")["pair"]), dim=1)
    order, choice = np.random.default_rng(3).permutation(48), Choice(**results["test"]["open"]["adaptation"])
    scale = model.fusions()[0].scale
    expected = tomcat(images[order], table, max(scale, 20), choice, SETTINGS) * scale / max(scale, 20)
    np.testing.assert_allclose(stored["scores"][order], expected, atol=5e-3)


def test_a_step_of_em_by_hand():
    # Both pairs are expected 1 + 2 * their prior times among 2 + 2 images: shares of 3/8 and 5/8.
    shifts = prior_shifts(torch.tensor([[0.2, 0.8], [0.8, 0.2]]).log(), torch.tensor([0.25, 0.75]), 1)
    torch.testing.assert_close(shifts.exp(), torch.tensor([3 / 8 / 0.25, 5 / 8 / 0.75]))


def test_em_finds_the_shares_of_overlapping_classes():
    generator = torch.Generator().manual_seed(0)
    shares, trained, centres = torch.tensor([[0.7, 0.3, 0.0], [0.2, 0.3, 0.5], [-1.5, 0.0, 1.5]])
    points = centres[shares.multinomial(5000, True, generator=generator)] + torch.randn(5000, generator=generator)
    logits = trained.log() - (points[:, None] - centres) ** 2 / 2
    torch.testing.assert_close(trained * prior_shifts(logits, trained, 50).exp(), shares, atol=0.03, rtol=0)


@pytest.mark.parametrize("model", ["rapr", "tandem"])
def test_the_prior_is_added_to_the_fused_logits(model):
    for steps in 0, 2:
        given = "adapt=prior", f"adaptation.steps={steps}", "save_scores=true", f"output_dir={steps}"
        evaluate.main([f"checkpoint={finished_run(model)}", *given])
    plain = czsl.load(finished_run(model)).scores("test", "open")["scores"]
    np.testing.assert_allclose(np.load("0/scores_test_open.npz")["scores"], plain, atol=1e-4)
    even = torch.full((36,), 1 / 36)  # every seen pair of the miniature has as many images
    shifts = prior_shifts(torch.from_numpy(plain), even, 2).numpy()
    assert np.ptp(shifts) > 0.1
    np.testing.assert_allclose(np.load("2/scores_test_open.npz")["scores"], plain + shifts, atol=1e-3)


def test_orders_are_the_seeds_of_a_marked_row_that_is_last_and_never_bold():
    for order in 0, 1:
        adapted("compcos", f"adapted/{order}", "adaptation.lr=1e-2", "adaptation.alpha=5", f"adaptation.order={order}")
    report.main([f"runs=[adapted,{finished_run('compcos')},{finished_run('csp')}]", "html=false", "output_dir=out"])
    with open("out/comparison.csv", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["world"] == "closed"]
    assert [("adapt" in row["label"], row["seeds"]) for row in rows] == [(False, "1"), (False, "1"), (True, "2")]
    lines = [line for line in Path("out/comparison.tex").read_text().splitlines() if "[adapted]" in line]
    assert len(lines) == 2
    assert not [line for line in lines if "textbf" in line or "underline" in line]
    assert "adapt" not in Path("out/comparison.md").read_text().split("\n\n")[1]  # what predict delivers


@pytest.mark.parametrize(
    ("run", "given", "message"),
    [
        (lambda: finished_run("primitives"), "adapt=tomcat", "Primitives does not"),
        (lambda: finished_run("symnet"), "adapt=tomcat", "SymNet does not"),
        (lambda: finished_run("primitives"), "adapt=prior", "Primitives is not"),
        (lambda: finished_run("csp"), "adapt=prior adaptation.order=1", "adapt=tomcat is not given"),
        (lambda: finished_run("csp"), "adapt=tomcat adaptation.steps=1", "adapt=prior is not given"),
        (lambda: kinds_run("compcos"), "adapt=tomcat", "several kinds"),
        (lambda: finished_run("csp"), "adaptation.order=1", "adaptation.order would have no effect"),
    ],
)
def test_what_cannot_adapt_is_refused(run, given, message):
    with pytest.raises(SystemExit, match=message):
        evaluate.main([f"checkpoint={run()}", *given.split()])
