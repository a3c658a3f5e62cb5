"""The examples of docs/extending.md, as printed."""

import re
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import czsl
from czsl import Predictor, train
from czsl.data.pixels import Pixels
from czsl.runs.folder import RunFolder
from tests.data.builders import write_files
from tests.helpers import REPOSITORY, arguments, miniature_dataset, overrides_for_fit
from tests.models.support import assert_same_value_and_gradients, dataset, dense_scores, shaken
from tests.plain.prompts import pair_states
from tests.plain.protocol import dense_metrics

PAGE = (REPOSITORY / "docs/extending.md").read_text()
FILES = dict(re.findall(r"`(my_\S+)`:\n\n```\w+\n(.*?)```", PAGE, flags=re.DOTALL))
LONG_ENOUGH_TO_LEARN = {"trainer.epochs": 30, "trainer.lr": 3e-3, "seed": 1}  # an AUC of 0 would compare nothing


@pytest.fixture(autouse=True)
def _examples(monkeypatch):
    monkeypatch.syspath_prepend(write_files(Path.cwd(), {name: text.encode() for name, text in FILES.items()}))
    yield
    for name in [name for name in sys.modules if name.startswith("my_models")]:
        del sys.modules[name]


def two_heads_score(model, token, attribute, obj, fusion):
    terms = []
    for head, table, row in zip(model.heads.values(), model.labels.primitive_tables(), (attribute, obj), strict=True):
        logits = model.scale * F.cosine_similarity(head(token)[None], table)
        terms.append(logits[row] if fusion["rule"] == "sum" else logits.softmax(dim=0)[row])
    return terms[0] + terms[1] if fusion["rule"] == "sum" else terms[0] * terms[1]


def gated_score(model, token, attribute, obj, fusion):
    label = model.labels.composer(torch.cat([model.labels.attributes[attribute], model.labels.objects[obj]]))
    return model.scale * F.cosine_similarity(model.embedder(token), model.gate(token) * label, dim=0)


@torch.no_grad()
def assert_as_a_plain_loop(run, score):
    model, test, vocabulary = run.model, dataset().splits["test"], dataset().vocabulary
    tokens = model.tokens(Pixels(test.files, model.backbone.preprocessing).read(torch.arange(len(test)).numpy()))
    for world in "closed", "open":
        pairs, metrics = vocabulary.candidates(world, "test"), run.results["test"][world]
        fusion = metrics["calibration"]["fusion"]
        scores = torch.tensor([[score(model, token[0], *pair, fusion) for pair in pairs] for token in tokens])
        labels = torch.tensor([pairs.tolist().index(pair) for pair in test.pairs.tolist()]).numpy()
        expected = dense_metrics(scores.numpy(), pairs, vocabulary.seen[tuple(pairs.T)], labels)
        assert metrics["auc"] == pytest.approx(expected["auc"], abs=1e-6)
        assert expected["auc"] > 0


def test_the_first_example_trains_through_fit_and_scores_as_a_plain_loop(monkeypatch):
    (snippet,) = re.findall(r"```python\n(import czsl\n.*?)```", PAGE, flags=re.DOTALL)
    fit, names = czsl.fit, {}
    small = overrides_for_fit(**LONG_ENOUGH_TO_LEARN)
    monkeypatch.setattr(czsl, "fit", lambda name, given, model: fit(name, given | small, model=model), raising=False)
    exec(snippet, names)
    assert names["run"].model.scale == 30
    assert_as_a_plain_loop(names["run"], two_heads_score)


def test_the_second_example_trains_through_fit_and_scores_as_a_plain_loop():
    gated = import_module("my_models.gated").Gated
    assert len(FILES["my_models/gated.py"].splitlines()) < 60
    overrides = overrides_for_fit(**LONG_ENOUGH_TO_LEARN, **{"model.hidden_width": 128})
    assert_as_a_plain_loop(czsl.fit("compcos_custom", overrides, model=gated), gated_score)


def test_the_first_example_trains_from_the_command_line_and_predicts():
    small = [argument for argument in arguments("model=primitives") if not argument.startswith("model=")]
    train.main(["--config-dir", "my_configs", "model=two_heads", "output_dir=run", *small])
    assert RunFolder(Path("run")).config()["model"] == {"_target_": "my_models.two_heads.TwoHeads", "scale": 20.0}
    assert len(Predictor("run").predict(next(miniature_dataset().rglob("images/*/*")), topk=3)) == 3


def test_the_prompt_example_trains_and_agrees_with_whole_prompts():
    overrides = {key: value for key, value in overrides_for_fit().items() if key != "labels.vectors"}
    model = czsl.fit("csp_custom", overrides, model=import_module("my_models.name_prompts").NamePrompts).model
    assert model.shares.all()

    model = shaken(model).double()
    clip, pairs = model.labels.tower.clip, model.classes.pairs
    tokens = torch.randn(len(pairs), 1, model.backbone.width, dtype=torch.float64)
    attribute, obj, end, _ = pair_states(model.labels, pairs)[:, -4:].unbind(dim=1)
    table = clip.ln_final(end + model.shares[0] * attribute + model.shares[1] * obj) @ clip.text_projection
    logits = model.backbone.logit_scale * F.cosine_similarity(model.backbone.project(tokens), table, dim=-1)
    rows = torch.arange(len(pairs))
    loss = model.losses(czsl.Batch(tokens[None], pairs, rows)).total
    assert_same_value_and_gradients(model, loss, F.cross_entropy(logits, rows))
    torch.testing.assert_close(dense_scores(model, tokens, pairs.numpy()), logits.float())


def test_the_examples_import_only_public_names():
    assert set(re.findall(r"^(?:from|import) (czsl\S*)", PAGE, flags=re.MULTILINE)) == {"czsl"}
