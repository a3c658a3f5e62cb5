import json
from itertools import pairwise
from pathlib import Path

import open_clip
import pytest
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

import czsl
from czsl.models.plid import descriptions
from czsl.models.plid.descriptions import read_descriptions, unpacked
from czsl.utils.errors import CzslError
from scripts import describe_pairs
from tests.helpers import miniature_clip, miniature_dataset, train
from tests.models.made_up import SMALL
from tests.models.prompted import batch_of, prompted
from tests.models.support import dataset, dense_scores

OPENINGS = "a", "one big", "look at this"


def lines_for(vocabulary, openings=OPENINGS, spelt=str):
    return [
        json.dumps({"attribute": spelt(a), "object": spelt(o), "descriptions": [f"{w} {a} {o}." for w in openings]})
        for a in vocabulary.attributes
        for o in vocabulary.objects
    ]


def written(lines, name="pairs.jsonl", encoding="utf-8"):
    Path(name).write_text("\n".join(lines), encoding=encoding)
    return Path(name)


def with_file(name="pairs.jsonl", count=3):
    return prompted("plid", f"model.descriptions={name}", f"model.sentences={count}")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pairs.jsonl", ["a a1 o2.", "one big a1 o2."]),
        ("pairs.jsonl", ["a a1 o2.", "one big a1 o2.", "look at this a1 o2.", "a a1 o2."]),
        ("null", ["a photo of a1 o2", "an image of a1 o2"]),
    ],
)
def test_the_first_sentences_are_embedded_by_clip_and_templates_warn(name, expected, caplog):
    written(lines_for(SMALL))
    model = with_file(name, len(expected))
    embeddings = model.backbone.clip.encode_text(open_clip.get_tokenizer(miniature_clip())(expected))
    torch.testing.assert_close(model.descriptions(torch.tensor([[0, 0], [1, 2]]))[1], embeddings.half())
    assert caplog.text.count("not PLID as published") == (name == "null")


def test_the_order_of_a_pairs_descriptions_changes_no_score():
    written(lines_for(SMALL))
    written(lines_for(SMALL, OPENINGS[::-1]), "reversed.jsonl")
    first, second = with_file(), with_file("reversed.jsonl")
    arguments = batch_of(first, 3).tokens, SMALL.candidates("open")
    torch.testing.assert_close(dense_scores(first, *arguments), dense_scores(second, *arguments))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_as_a_clean_one(encoding):
    other = '{"attribute": "plaid", "object": 7, "descriptions": ["x"], "model": "mine"}'
    lines = [f"{line}\r" for line in lines_for(SMALL, spelt=lambda name: f" {name.upper()}")][::-1]
    untidy = written([*lines, "", other, lines[0], " "], "untidy.jsonl", encoding)
    assert read_descriptions(untidy, SMALL, 3) == read_descriptions(written(lines_for(SMALL)), SMALL, 3)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("", "pairs.jsonl has no descriptions of a3 o4"),
        ('{"attribute": "a3", "object": "o4", "descriptions": [" "]}', "no descriptions of a3 o4"),
        ('{"attribute": "a3", "object": "o4", "descriptions": "one"}', "line 20: descriptions: .* Write each line as"),
        ('{"attribute": "a3", "object"', "line 20: Invalid JSON"),
        ('{"attribute": "a0", "object": "o0", "descriptions": ["x"]}', "line 20: an earlier line .* of a0 o0"),
    ],
)
def test_a_faulty_file_is_refused(last, message):
    with pytest.raises(CzslError, match=message):
        read_descriptions(written([*lines_for(SMALL)[:-1], last]), SMALL, 3)


def test_too_long_a_sentence_of_an_open_world_pair_is_refused_before_training():
    listed = SMALL.candidates("closed", "val", "test").tolist()
    attribute, obj = next(pair for pair in SMALL.candidates("open").tolist() if pair not in listed)
    lines = lines_for(SMALL, ["a long sentence of few tokens"])
    row = attribute * len(SMALL.objects) + obj
    lines[row] = lines[row].replace("few", "x y z " * 9)
    written(lines)
    with pytest.raises(CzslError, match=rf"pairs\.jsonl: .* a{attribute} o{obj}\.\" has \d+ tokens"):
        with_file().refresh(None, epochs_done=0)


def test_a_run_finds_its_file_from_another_folder_and_predicts_without_it(tmp_path, monkeypatch, caplog):
    file = written(lines_for(dataset().vocabulary)).absolute()
    train(tmp_path / "run", "model=plid", "model.descriptions=pairs.jsonl", "model.sentences=3", "model.views=1")
    monkeypatch.chdir(tmp_path)

    def predicted():
        return czsl.Predictor(tmp_path / "run", world="open", device="cpu").predict(dataset().splits["test"].files[0])

    expected = predicted()
    written(lines_for(dataset().vocabulary, ["the"]), file)
    assert predicted() != expected
    assert f"{file} has changed since" in caplog.text
    file.unlink()
    assert predicted() == expected


def test_stored_sentences_stand_in_only_for_their_own_file_and_up_to_a_size(monkeypatch):
    file, pairs = written(lines_for(SMALL)), torch.tensor([[0, 0]])
    trained = with_file()
    trained.descriptions(pairs)
    file.unlink()
    for name, limit in ("other.jsonl", descriptions.STORED_BYTES), ("pairs.jsonl", 100):
        monkeypatch.setattr(descriptions, "STORED_BYTES", limit)
        model = with_file(name)
        model.load_trained_state(trained.trained_state())
        with pytest.raises(CzslError, match=f"no descriptions file at .*{name}. Set model.descriptions"):
            model.descriptions(pairs)


@pytest.mark.parametrize(
    ("text", "sentence"),
    [
        (" A Red car, 1.5 m high! And more.", "a red car, 1.5 m high."),
        ("A red car\nKeywords: blue", "a red car."),
        ("car " * 30, "car " * 19 + "car."),
        ("x" * 200, "x" * 127 + "."),
        ("#12 a 345", ""),
        ("", ""),
    ],
)
def test_a_generated_text_is_cut_to_one_short_sentence(text, sentence):
    assert describe_pairs.tidied(text) == sentence


def test_the_script_completes_a_file_that_plid_then_reads(monkeypatch, capsys):
    def sample(requests):
        return ["???" if medium == "picture" else f"The {medium} of {a} {o}." for a, o, medium in requests]

    monkeypatch.setattr(describe_pairs, "language_model", lambda name, device: sample)
    vocabulary = dataset().vocabulary
    file = written(lines_for(vocabulary)[:1], encoding="utf-16")
    for limit, total in (["--limit", "2"], 3), ([], 36), ([], 36):
        describe_pairs.main([str(file), f"dataset.root={miniature_dataset()}", "--count", "3", *limit])
        assert f"describes {total} of 36 pairs" in capsys.readouterr().out
    first, *_, last = map(unpacked, read_descriptions(file, vocabulary, 3))
    assert first[0] == f"a {vocabulary.pair_name(0, 0)}."
    assert last == [f"{opening} of {vocabulary.pair_name(5, 5)}." for opening in ("the photo", "the image", "a photo")]


def test_a_language_model_writes_only_new_tokens_and_repeats_no_bigram(tmp_path):
    words = ["<end>", "red", "car", "blue", *(f"w{number}" for number in range(36))]
    reader = Tokenizer(WordLevel({word: at for at, word in enumerate(words)}, unk_token="w0"))
    reader.pre_tokenizer = Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=reader, eos_token="<end>").save_pretrained(tmp_path)
    sizes = transformers.GPT2Config(vocab_size=40, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(sizes).save_pretrained(tmp_path)

    sample = describe_pairs.language_model(str(tmp_path), torch.device("cpu"))
    texts = [text.split() for text in sample([("red", "car", "photo"), ("blue blue", "car", "image")] * 8)]
    assert len({" ".join(text) for text in texts}) > 8
    assert max(map(len, texts)) == describe_pairs.NEW_TOKENS  # so none of the prompt comes back
    assert all(len(set(pairwise(text))) == len(text[1:]) for text in texts)
