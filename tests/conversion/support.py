import json
from pathlib import Path

import pytest

from czsl import convert
from tests.helpers import scratch


def converted(file, *overrides):
    """The provenance of the run that czsl.convert makes in `run`."""
    convert.main([f"checkpoint={file}", "output_dir=run", "device=cpu", f"cache_dir={scratch() / 'cache'}", *overrides])
    return json.loads(Path("run/provenance.json").read_text())


def refusal(file, *overrides):
    with pytest.raises(SystemExit) as stopped:
        converted(file, *overrides)
    assert not Path("run").exists()
    return stopped.value.code
