import open_clip
import pytest
import torch

from czsl.data.vocabulary import Vocabulary
from tests.helpers import miniature_clip
from tests.models.support import assert_same_value_and_gradients, build, shaken
from tests.plain import prompts as plain

ONE_TOKEN = [("red", "hat"), ("red", "dog"), ("old", "hat"), ("wet", "car")]
MANY_TOKENS = [("Faux.Leather", "boat_shoes"), ("red", "hat!"), ("café", "t-shirt")]


def labels_for(names, *overrides):
    vocabulary = Vocabulary.from_names({"train": names, "val": [], "test": []})
    return build(*overrides, vocabulary=vocabulary)[0].labels.eval(), torch.from_numpy(vocabulary.pairs["train"])


def encode_text(*texts):
    clip, tokenizer = open_clip.create_model(miniature_clip()).eval(), open_clip.get_tokenizer(miniature_clip())
    return clip.encode_text(tokenizer([f"a photo of {text}" for text in texts]))


@pytest.mark.parametrize(("recipe", "placeholder"), [("paper", ""), ("released", "x ")])
def test_untrained_soft_prompts_are_clips_own_text_embeddings(recipe, placeholder):
    labels, pairs = labels_for(ONE_TOKEN, "model=rapr", f"recipe={recipe}")
    objects = [placeholder + name for name in ("car", "dog", "hat")]
    expected = encode_text(
        "old hat", "red dog", "red hat", "wet car", "old object", "red object", "wet object", *objects
    )
    torch.testing.assert_close(torch.cat(labels(pairs)), expected)


def test_plain_prompts_of_any_length_are_clips_own_text_embeddings():
    labels, pairs = labels_for(MANY_TOKENS, "model=clip_zero_shot", "labels.chunk_size=2")
    expected = encode_text("faux leather boat shoes", "café t-shirt", "red hat!")
    torch.testing.assert_close(labels.pair_table(pairs), expected)


@pytest.mark.parametrize("chunk_size", [2, 2048])
def test_shared_beginnings_and_chunks_change_no_value_or_gradient(chunk_size):
    labels, pairs = labels_for(ONE_TOKEN + MANY_TOKENS, "model=rapr", f"labels.chunk_size={chunk_size}")
    labels.tower.clip.double()
    shaken(labels).double()
    fast, slow = torch.cat(labels(pairs)), torch.cat([plain.pair_table(labels, pairs), *plain.primitive_tables(labels)])
    direction = torch.randn_like(fast)
    assert_same_value_and_gradients(labels, (fast * direction).sum(), (slow * direction).sum())


def test_the_activations_kept_for_backward_do_not_grow_with_the_pairs():
    labels, pairs = labels_for(ONE_TOKEN, "model=csp", "labels.chunk_size=4")

    def kept(repeats):
        sizes = []

        def count(tensor):
            sizes.append(tensor.numel() * tensor.is_floating_point())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            labels.pair_table(pairs.repeat(repeats, 1))
        return sum(sizes)

    assert 0 < kept(20) == kept(2) < kept(1)
