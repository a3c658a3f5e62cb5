"""The files of CSP and CoOp, against whole prompts through open_clip's own text encoder."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import czsl
from tests.conversion.support import converted, refusal
from tests.helpers import miniature_clip, miniature_dataset

COOP = "labels.train_prefix=true", "labels.train_names=false"


def miniature(*overrides):
    places = f"dataset.root={miniature_dataset()}", f"backbone.name={miniature_clip()}"
    return "+experiment=csp_ut_zappos", "dataset=custom", *places, *overrides


def authors_file(rows, width=16):
    table = torch.randn(rows, width, generator=torch.Generator().manual_seed(0))
    torch.save({"soft_embeddings": torch.nn.Parameter(table)}, "soft_embeddings_epoch_12.pt")
    return Path("soft_embeddings_epoch_12.pt"), table


@torch.no_grad()
def assert_prompts(model, text, places, tokens):
    """The last attribute with the second object is `text`, with `tokens` at `places`."""
    import open_clip

    clip = open_clip.create_model(miniature_clip()).eval()
    clip.token_embedding.register_forward_hook(
        lambda *given: given[-1].index_copy(1, torch.tensor(places), tokens[None])
    )
    expected = clip.encode_text(open_clip.get_tokenizer(miniature_clip())([text]), normalize=True)
    found = F.normalize(model.labels.pair_table(torch.tensor([[5, 1]])))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def test_csp_needs_no_word_vectors(capsys):
    file, table = authors_file(12)
    assert '"source_epoch": 12' in json.dumps(converted(file, *miniature()))
    assert "without the experiment's filter" in capsys.readouterr().err
    assert_prompts(czsl.load("run", {"device": "cpu"}).model, "a photo of x x", [4, 5], table[[5, 6 + 1]])


def test_coop_replaces_the_prefix():
    file, table = authors_file(3)
    converted(file, *miniature(*COOP))
    model = czsl.load("run", {"device": "cpu"}).model
    assert_prompts(model, f"x x x {model.vocabulary.attributes[5]} {model.vocabulary.objects[1]}", [1, 2, 3], table)


@pytest.mark.parametrize(
    ("shape", "overrides", "expected"),
    [
        ((13, 16), [], "13 names, but the dataset has 6 attributes and 6 objects"),
        ((3, 16), [], "model=coop"),
        ((12, 16), COOP, "Use model=csp"),
        ((12, 512), [], "tokens of width 512, and this CLIP's have 16"),
        ((12, 16), ["labels.train_prefix=true"], "only one of the two has labels.pair_tokens.prefix"),
        ((12, 16), ["feasibility.vectors=glove"], "czsl prepare vectors=glove"),
    ],
)
def test_a_file_that_does_not_fit(shape, overrides, expected):
    assert expected in refusal(authors_file(*shape)[0], *miniature(*overrides))


def test_another_model():
    assert "+experiment=csp_" in refusal(authors_file(12)[0], "model=ade", f"dataset.root={miniature_dataset()}")
