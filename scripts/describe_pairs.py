"""Writes PLID's descriptions of every attribute with every object, by any language model of transformers.

python scripts/describe_pairs.py shoes.jsonl dataset=ut_zappos --count 32
python scripts/describe_pairs.py mine.jsonl dataset.root=DIR --language-model google/flan-t5-base --limit 3

Pairs that the file already describes are kept, so the same command again goes on where it stopped.
Then train with model.descriptions=FILE.
"""

import argparse
import json
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from czsl.backbones.base import loading_weights
from czsl.cli.console import plain_errors, start_logging
from czsl.config.composition import compose
from czsl.config.schema import DatasetSettings
from czsl.config.validation import parse
from czsl.data.layout import read_layout, refuse_inside_datasets
from czsl.data.text import open_text
from czsl.data.tokens import progress
from czsl.data.vocabulary import as_words
from czsl.models.plid.descriptions import described_pairs
from czsl.utils.device import Runtime
from czsl.utils.files import write_text

log = logging.getLogger("czsl.describe_pairs")

NEW_TOKENS, WORDS, CHARACTERS = 32, 20, 128  # PLID's limits on a sentence
ROUNDS = 8  # of sampling, for a pair that still lacks distinct sentences
SENTENCES_AT_ONCE = 128
MEDIA = ("photo", "image", "picture")
EXAMPLES = (
    ("rusty, gate, photo", "The photo shows a rusty gate with flaking orange bars."),
    ("striped, scarf, image", "An image of a striped scarf folded on a wooden shelf."),
    ("frozen, pond, picture", "In the picture, a frozen pond shines under thin white snow."),
    ("peeled, pear, photo", "A close photo of a peeled pear, pale and wet on a plate."),
)

Words = tuple[str, str]  # an attribute and an object, as a sentence would spell them
Sampler = Callable[[Sequence[tuple[str, str, str]]], list[str]]  # (attribute, object, medium) -> a text for each


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_intermixed_args(arguments)
    start_logging()
    with plain_errors():
        _write(options.file.expanduser().absolute(), options)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path, metavar="FILE", help="the JSON Lines file to write or complete")
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE", help="the dataset, device and seed")
    parser.add_argument("--language-model", default="facebook/opt-1.3b", metavar="NAME", help="default: %(default)s")
    parser.add_argument("--count", type=_positive, default=64, metavar="M", help="sentences per pair; default: 64")
    parser.add_argument("--limit", type=_positive, metavar="N", help="stop after N more pairs, to try a model")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def _write(path: Path, options: argparse.Namespace) -> None:
    config = compose("train", options.overrides)
    dataset = parse(DatasetSettings, config["dataset"], "dataset")
    vocabulary, count = read_layout(dataset).vocabulary, options.count
    refuse_inside_datasets(FILE=path)
    done = described_pairs(path, vocabulary, count) if path.exists() else {}
    pairs = [(attribute, obj) for attribute in vocabulary.attributes for obj in vocabulary.objects]
    wanted = [pair for row, pair in enumerate(pairs) if row not in done][: options.limit]
    if wanted:
        sample = language_model(options.language_model, Runtime.choose(config["device"]).device)
        torch.manual_seed(config["seed"])
        _make_appendable(path)
        size, short = max(SENTENCES_AT_ONCE // count, 1), 0
        for start in progress(range(0, len(wanted), size), "Describing pairs"):
            batch = wanted[start : start + size]
            words = [(as_words(dataset.aliases.get(a, a)), as_words(dataset.aliases.get(o, o))) for a, o in batch]
            with path.open("a", encoding="utf-8") as file:
                for (attribute, obj), sentences in zip(batch, describe(sample, words, count), strict=True):
                    entry = {"attribute": attribute, "object": obj, "descriptions": sentences}
                    file.write(json.dumps(entry, ensure_ascii=False) + "\n")
                    short += len(sentences) < count
        if short:
            log.warning("%d pairs got fewer than %d distinct sentences. PLID repeats those it has.", short, count)
    print(f"{path} describes {len(done) + len(wanted):,} of {len(pairs):,} pairs.")


def _make_appendable(path: Path) -> None:
    """UTF-8 that ends with a whole line, however an editor has saved it."""
    text = ""
    if path.exists():
        with open_text(path) as file:
            text = file.read().rstrip()
    write_text(path, text and text + "\n")


def describe(sample: Sampler, pairs: Sequence[Words], count: int) -> list[list[str]]:
    """Up to `count` distinct sentences for each pair."""
    found: list[dict[str, None]] = [{} for _ in pairs]
    for _ in range(ROUNDS):
        asked = [(row, MEDIA[at % len(MEDIA)]) for row, own in enumerate(found) for at in range(len(own), count)]
        if not asked:
            break
        for (row, _medium), text in zip(asked, sample([(*pairs[row], medium) for row, medium in asked]), strict=True):
            found[row][tidied(text) or f"a photo of {' '.join(pairs[row])}."] = None
    return [list(own) for own in found]


def tidied(text: str) -> str:
    """Its first sentence, in lower case and within the limits. Empty if that is mostly not letters."""
    first = re.split(r"\n|[.!?](?:\s|$)", text.strip().lower())[0]
    sentence = " ".join(first.split()[:WORDS])[: CHARACTERS - 1].strip(" .,;:\"'")
    return f"{sentence}." if 2 * sum(map(str.isalpha, sentence)) > len(sentence) else ""


def language_model(name: str, device: torch.device) -> Sampler:
    """A model that follows instructions is asked for a sentence. Any other continues a list of examples."""
    import transformers

    with loading_weights(name, "--language-model"):
        is_causal = not transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
        kind = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForSeq2SeqLM
        model = kind.from_pretrained(name, dtype="auto" if device.type == "cuda" else torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left" if is_causal else "right")
    model.to(device).eval()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def prompt(attribute: str, obj: str, medium: str) -> str:
        request = f"Write one short sentence that describes a {medium} of {attribute} {obj}."
        if tokenizer.chat_template:
            turns = [{"role": "user", "content": request}]
            return tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        if not is_causal:
            return request
        shown = "".join(f"Keywords: {keywords}\nSentence: {sentence}\n" for keywords, sentence in EXAMPLES)
        return f"{shown}Keywords: {attribute}, {obj}, {medium}\nSentence:"

    def sample(requests: Sequence[tuple[str, str, str]]) -> list[str]:
        prompts = [prompt(*request) for request in requests]
        inputs = tokenizer(prompts, padding=True, add_special_tokens=not tokenizer.chat_template, return_tensors="pt")
        ids, mask = inputs["input_ids"].to(device), inputs["attention_mask"].to(device)
        start = ids.shape[1] if is_causal else 0
        # Only among the new tokens: transformers' own option would also ban the prompt's "{attribute} {object}".
        no_repeats = transformers.NoRepeatNGramLogitsProcessor(2)
        written = model.generate(
            input_ids=ids,
            attention_mask=mask,
            do_sample=True,
            max_new_tokens=NEW_TOKENS,
            pad_token_id=tokenizer.pad_token_id,
            logits_processor=[lambda so_far, scores: no_repeats(so_far[:, start:], scores)],
        )
        return tokenizer.batch_decode(written[:, start:], skip_special_tokens=True)

    return sample


if __name__ == "__main__":
    main()
