"""czsl.fit, czsl.load and save_scores=true."""

import json
import shutil
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch

import czsl
from czsl import CzslError, evaluate
from czsl.models.compcos import CompCos
from czsl.runs.folder import RunFolder
from tests.helpers import REPOSITORY, finished_run, miniature_dataset, overrides_for_fit
from tests.training.support import assert_same_run, small_run


def test_fit_gives_the_run_that_the_command_gives_and_prints_nothing(capsys):
    expected = small_run()
    capsys.readouterr()
    overrides = overrides_for_fit(**{"trainer.epochs": 3, "trainer.lr": 1e-2, "model.hidden_width": np.int64(16)})
    run = czsl.fit("compcos", overrides)
    assert_same_run(run.folder, expected)
    assert run.results == json.loads((run.folder / "results.json").read_text()) == czsl.load(expected).results
    assert (isinstance(run.model, torch.nn.Module), run.model.training, capsys.readouterr().out) == (True, False, "")


def test_a_class_that_no_import_can_find_trains_and_loads_and_gets_its_partners_labels():
    class FromNotebook(czsl.Model):
        needs_partners = True

        def __init__(self, backbone, labels, *, width: int = 4):
            super().__init__(backbone, labels)
            self.heads = torch.nn.Linear(backbone.width, sum(self.vocabulary.shape))

        def logits(self, tokens):
            return self.heads(tokens[:, 0]).split(self.vocabulary.shape, dim=1)

        def losses(self, batch):
            same = batch.partner_pairs == batch.pairs
            assert same.all(dim=1).tolist() == same.any(dim=1).tolist() == [[True, False], [False, True]]
            losses = map(torch.nn.functional.cross_entropy, self.logits(batch.tokens), batch.pairs.T)
            return czsl.Losses(dict(zip("ao", losses, strict=True)))

        def scoring(self, world):
            return czsl.Scoring(self.logits, primitives=tuple)

    overrides = {key: value for key, value in overrides_for_fit(labels="none").items() if key != "labels.vectors"}
    run = czsl.fit("ade", overrides | {"model.width": 5}, model=FromNotebook)
    assert RunFolder(run.folder).config()["model"].keys() == {"_target_", "width"}
    assert run.folder.parent.name == "from_notebook_custom"
    assert czsl.evaluate_scores(**czsl.load(run.folder).scores())["auc"] == run.results["test"]["closed"]["auc"]


@pytest.mark.parametrize(
    ("experiment", "overrides", "message"),
    [
        ("compcos_custm", {}, "Did you mean compcos_custom"),
        ("compcos_custom", {}, r"dataset\.root has no value"),
        ("compcos_custom", {"dataset.root": "x", "trainer.epoch": 1}, "Did you mean epochs"),
        ("compcos_custom", {"dataset.root": "x", "model.margins": 1}, "Did you mean margin"),
        ("compcos_custom", {"dataset.root": "x", "backbone": "resnet"}, "Did you mean resnet18"),
    ],
)
def test_a_mistake_is_a_czsl_error(experiment, overrides, message):
    with pytest.raises(CzslError, match=message):
        czsl.fit(experiment, overrides)


def test_fit_takes_a_path_as_it_is_and_works_inside_another_hydra_program():
    root = shutil.copytree(miniature_dataset(), Path("a${seed}, [b]"))
    with hydra.initialize_config_dir(str(Path.cwd()), version_base="1.3"):
        run = czsl.fit("primitives_custom", overrides_for_fit(**{"dataset.root": root, "trainer.epochs": 0}))
        assert hydra.compose(overrides=["+a=1"]).a == 1
    assert RunFolder(run.folder).config()["dataset"]["root"] == str(root.absolute())


def test_a_key_that_does_nothing_is_refused_only_if_the_user_set_it():
    idle = {"backbone.lora_rank": 8, "model.margin": 0.1, "trainer.momentum": 0.5, "word_vectors.glove": "x.txt"}
    with pytest.raises(CzslError, match="does nothing in this run") as refused:
        czsl.fit("compcos_custom", overrides_for_fit(**idle, **{"model.hidden_width": 4, "trainer.eps": 1e-6}))
    assert [line.split()[0] for line in str(refused.value).splitlines()] == list(idle)


@pytest.mark.parametrize("experiment", ["ade_custom", "rapr_custom"])
def test_your_own_model_trains_in_an_experiment_that_has_two_recipes(experiment):
    overrides = overrides_for_fit()
    if experiment == "rapr_custom":
        del overrides["labels.vectors"]  # it has prompts
    run = czsl.fit(experiment, overrides, model=CompCos)
    assert (type(run.model), run.results["val"]["closed"]["epoch"]) == (CompCos, 1)


def test_saved_scores_give_the_results_again_and_embeddings_give_the_scores():
    evaluate.main([f"checkpoint={finished_run('rapr')}", "save_scores=true", "output_dir=saved", "device=cpu"])
    for split, worlds in RunFolder(Path("saved")).results().items():
        for world, expected in worlds.items():
            evaluate.main([f"scores=saved/scores_{split}_{world}.npz", f"output_dir={split}_{world}"])
            metrics = RunFolder(Path(f"{split}_{world}")).results()
            # A bias is a difference of two scores, whose last bit depends on the shape of the product that gave them.
            expected["curve"]["bias"] = pytest.approx(expected["curve"]["bias"], abs=1e-5)
            assert metrics == {key: expected[key] for key in metrics}

    model, saved = czsl.load(small_run()).model, czsl.load(small_run()).scores("val", "open")
    embeddings = torch.from_numpy(czsl.load(small_run()).embeddings("val")["pair"])
    cosines = czsl.cosines(embeddings, model.labels.pair_table(torch.from_numpy(saved["pairs"]))).detach()
    np.testing.assert_allclose(saved["scores"], cosines, atol=1e-5)
    assert set(np.load("saved/embeddings_test.npz")) >= {"images", "true", "pair", "attribute", "object"}


def test_the_reference_has_every_public_name():
    page = (REPOSITORY / "docs/reference.md").read_text()
    assert [name for name in czsl.__all__ if f"`{name}" not in page or not getattr(czsl, name)] == []
    assert {"ade", "rapr", "compcos"} <= set(czsl.list_models())


def test_a_model_may_keep_its_worlds_state_on_itself():
    class Centred(CompCos):
        def scoring(self, world):
            self.centre = self.labels.pair_table(self.world_pairs(world)).mean(dim=0)
            return czsl.Scoring(
                lambda tokens: self.embedder(tokens[:, 0]),
                lambda images, table: czsl.cosines(images, table - 20 * self.centre),
                self.labels.pair_table,
            )

    run = czsl.fit("compcos_custom", overrides_for_fit(**{"model.hidden_width": 8}), model=Centred)
    evaluate.main([f"checkpoint={run.folder}", "output_dir=again", "device=cpu"])
    assert RunFolder(Path("again")).results() == run.results


def test_an_alias_may_be_of_a_label_with_dots_and_a_decimal_name_must_be_text():
    overrides = overrides_for_fit(
        **{"dataset.aliases": {"Faux.Fur": "fake fur"}, "trainer.epochs": 0, "labels.vectors": "clip"}
    )
    assert RunFolder(czsl.fit("compcos", overrides).folder).config()["dataset"]["aliases"] == {"Faux.Fur": "fake fur"}
    with pytest.raises(CzslError, match="put it in quotes"):
        czsl.fit("compcos", overrides | {"dataset.name": 2024.10})
