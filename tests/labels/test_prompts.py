import open_clip
import pytest
import torch

from czsl.data.vocabulary import Vocabulary
from czsl.utils.errors import CzslError
from tests.backbones.miniatures import folder_of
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


def test_prompts_on_siglip_are_its_own_text_embeddings():
    folder = folder_of("open_siglip")
    clip, tokenizer = (
        open_clip.create_model(f"local-dir:{folder}").eval(),
        open_clip.get_tokenizer(f"local-dir:{folder}"),
    )
    texts = "old hat", "red dog", "red hat", "wet car", "old object", "red object", "wet object", "car", "dog", "hat"
    expected = clip.encode_text(tokenizer([f"a photo of {text}" for text in texts]))
    for options in ["labels.chunk_size=3"], ["labels=plain_prompts"]:
        labels, pairs = labels_for(ONE_TOKEN, "model=rapr", "recipe=paper", f"backbone.name={folder}", *options)
        torch.testing.assert_close(torch.cat(labels(pairs)), expected)
    with pytest.raises(CzslError, match="causal text tower"):
        labels_for(ONE_TOKEN, "model=csp", f"backbone.name={folder}")[0].map_pair_states(pairs, lambda *_: None)


def test_with_frozen_names_only_the_prefix_is_trained():
    labels, pairs = labels_for(ONE_TOKEN, "model=csp", "labels.train_prefix=true", "labels.train_names=false")
    assert {name: tensor.shape for name, tensor in labels.state_dict().items()} == {"pair_tokens.prefix": (3, 16)}
    torch.testing.assert_close(labels.pair_table(pairs), encode_text("old hat", "red dog", "red hat", "wet car"))


def test_the_shared_layout_has_one_name_table_and_one_mask_under_three_prefixes():
    labels, pairs = labels_for(ONE_TOKEN, "model=rapr", "recipe=paper", "labels.layout=shared")
    torch.testing.assert_close(torch.cat(labels(pairs)[1:]), encode_text("old", "red", "wet", "car", "dog", "hat"))
    assert sum(tensor.numel() for tensor in labels.parameters()) == (3 * 3 + 6) * 16

    labels.tower.clip.double()
    shaken(labels).double().train()
    dropped = []
    labels.dropout.register_forward_hook(lambda _, __, output: dropped.append(output))
    fast = torch.cat(labels(pairs))
    slow, direction = torch.cat(plain.shared_tables(labels, pairs, *dropped)), torch.randn_like(fast)
    assert_same_value_and_gradients(labels, (fast * direction).sum(), (slow * direction).sum())


@pytest.mark.parametrize("chunk_size", [3, "auto"])
def test_the_states_at_every_position_and_one_past_the_end(chunk_size):
    labels, pairs = labels_for(ONE_TOKEN, "model=csp", "labels.train_prefix=true", f"labels.chunk_size={chunk_size}")
    labels.tower.clip.double()
    shaken(labels).double()
    fast = torch.cat(labels.map_pair_states(pairs, lambda states, _: states))
    slow, direction = plain.pair_states(labels, pairs), torch.randn_like(fast)
    assert (fast.shape, labels.end_position) == ((4, 8, 16), 6)
    assert_same_value_and_gradients(labels, (fast * direction).sum(), (slow * direction).sum())
    torch.testing.assert_close(labels.tower.read(fast[:, 6]), labels.pair_table(pairs))


def test_the_automatic_chunk_goes_by_free_memory_once(monkeypatch):
    tower = labels_for(ONE_TOKEN, "model=csp")[0].tower
    assert (tower.chunk_size("auto"), tower.chunk_size(7)) == (2048, 7)
    per_prompt = 3 * 2 * 16 * 80  # tokens, blocks, width, bytes
    free = iter([4 * 100 * per_prompt, 0])
    monkeypatch.setattr("czsl.backbones.text_tower.free_bytes", lambda _: next(free))
    for index, expected in (0, 64), (0, 64), (1, 1):
        monkeypatch.setattr(type(tower), "device", torch.device("cuda", index))
        assert tower.chunk_size("auto") == expected


def test_rounding_the_tower_once_gives_what_autocast_gives_and_leaves_its_weights(monkeypatch):
    labels, pairs = labels_for(ONE_TOKEN, "model=rapr")
    blocks = labels.tower.text.transformer.resblocks
    with torch.autocast("cpu", torch.bfloat16):
        once = torch.cat(labels(pairs))
        monkeypatch.setattr(labels.tower, "_blocks", lambda: blocks)
        assert torch.equal(torch.cat(labels(pairs)), once)
    assert {weight.dtype for weight in blocks.parameters()} == {torch.float32}
