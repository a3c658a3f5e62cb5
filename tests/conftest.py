import gc
import logging
import os
import sys
from functools import cache

import pytest

# For subprocesses too. No test may use the network, and tensors this small are slower on several threads.
os.environ |= {"HF_HUB_OFFLINE": "1", "WANDB_ERROR_REPORTING": "false", "OMP_NUM_THREADS": "1", "MPLBACKEND": "agg"}
# Configs and tokenizers are many small objects, and at the default rate the collector keeps scanning all of torch.
gc.set_threshold(100_000)

from tests import shortcuts  # noqa: E402  (it imports NumPy, which reads the number of threads)


@pytest.fixture
def all_resamples(monkeypatch):
    monkeypatch.setattr("czsl.evaluation.metrics.BOOTSTRAP_RESAMPLES", shortcuts.ALL_RESAMPLES)


@pytest.fixture(autouse=True, scope="session")
def _one_tokenizer_per_name():
    """Reading CLIP's merges takes longer than training a miniature. Tests without a CLIP are spared the import."""
    if open_clip := sys.modules.get("open_clip"):
        open_clip.get_tokenizer = cache(open_clip.get_tokenizer)


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    """Keeps default output and cache folders out of the checkout and the home folder, and undoes a command's set-up."""
    folder = tmp_path_factory.mktemp("working")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("CZSL_CACHE", str(folder / "cache"))
    monkeypatch.delenv("CZSL_DATA", raising=False)
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    yield
    logger = logging.getLogger("czsl")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)
    if hydra_config := sys.modules.get("hydra.core.hydra_config"):
        hydra_config.HydraConfig.instance().cfg = None
