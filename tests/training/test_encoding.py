"""czsl encode, and what a long encoding says."""

import re
from pathlib import Path

import pytest

from czsl import encode, train
from czsl.backbones.base import Backbone
from czsl.cache import store
from czsl.data import tokens
from tests.training.support import small


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the batches of real images that go through the backbone."""
    sizes, frozen_tokens = [], Backbone.frozen_tokens

    def counting(self, pixels, patches):
        sizes.extend([len(pixels)] * bool(pixels.any()))
        return frozen_tokens(self, pixels, patches)

    monkeypatch.setattr(Backbone, "frozen_tokens", counting)
    monkeypatch.setattr(store, "SHARD_IMAGES", 16)
    return sizes


def test_it_carries_on_after_a_kill_and_leaves_training_nothing_to_encode(encoded, monkeypatch):
    command, report = small("cache_dir=cache", "trainer.epochs=1"), tokens.Encoding.report

    def killed(self, *progress):
        report(self, *progress)
        if len(encoded) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(tokens.Encoding, "report", killed)
    monkeypatch.setattr(tokens, "SECONDS_PER_REPORT", 0)
    with pytest.raises(SystemExit):
        encode.main(command)
    encode.main(command)
    assert (sum(encoded), Path("outputs").exists()) == (192, False)
    done = re.findall(r"Encoded (\d+) of 192 images; about \d+ min left", Path("cache/encode.log").read_text())
    assert list(map(int, done)) == list(range(16, 192, 16))
    train.main(command)
    assert sum(encoded) == 192


def test_augmented_training_images_are_left_out_but_for_the_sample_for_familiarity(encoded, capsys, monkeypatch):
    monkeypatch.setattr("czsl.evaluation.familiarity.MOST_IMAGES", 12)
    encode.main(small("cache_dir=cache", "trainer.augment=[flip]"))
    assert sum(encoded) == 96 + 12
    assert "Most training images are left out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("cache_tokens=false", "leaves nothing to encode"),
        ("backbone.tuned_blocks=all", "Nothing of this run can be cached"),
        ("cache_limit_gb=1e-9", "could not be stored"),
    ],
)
def test_a_run_whose_tokens_cannot_be_cached_is_refused(override, message):
    with pytest.raises(SystemExit, match=message):
        encode.main(small("cache_dir=cache", override))


def test_training_says_first_that_encoding_will_take_long(monkeypatch, capsys):
    monkeypatch.setattr(tokens, "MANY_IMAGES", 1)
    monkeypatch.setattr(tokens, "LONG_WAIT", 0)
    for is_cached in False, True:
        train.main(small("cache_dir=cache", "trainer.epochs=1"))
        before_any = capsys.readouterr().err.partition("Caching frozen tokens")[0]
        assert ("Encoding 192 images on cpu will take about" in before_any) != is_cached
