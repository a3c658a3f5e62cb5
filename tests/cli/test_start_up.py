"""Help, and the refusal of a mistake in the arguments, come before PyTorch is imported."""

import json
import shutil
from pathlib import Path

from czsl.cli import COMMANDS
from tests.cli.test_program import python
from tests.helpers import REPOSITORY

# One process runs all the command lines, and prints how each ended and which model libraries were loaded by then.
SCRIPT = """
import json, sys
from czsl.__main__ import main
ends = {}
for line in sys.argv[1:]:
    sys.argv = ["czsl", *line.split()]
    try:
        main()
    except SystemExit as stopped:
        ends[line] = [stopped.code, sorted(sys.modules.keys() & {"torch", "open_clip", "timm", "transformers"})]
print(json.dumps(ends))
"""
MISTAKES = {
    "train model=csp dataset.root=nowhere": "There is no dataset in",
    "train +experiment=ade_cgqa": "czsl prepare dataset=cgqa",
    "train +experiment=ade_demo init_from=nowhere": "Check init_from=",
    "train -m +experiment=ade_demo init_from=nowhere": "Check init_from=",
    "train +experiment=ade_demo trainer.lr=-1": "trainer.lr=-1 is not valid",
    "train +experiment=ade_demo device=gpu": "device=gpu is not valid",
    "train resume=nowhere": "There is no training run at",
    "train resume=run trainer.epochs=-1": "trainer.epochs=-1 is not valid",
    "train resume=run sed=1": "Did you mean seed",
    "train resume=run dataset.name=mine dataset.root=nowhere": "There is no dataset in",
    "encode model=csp dataset.root=nowhere": "There is no dataset in",
    "encode +experiment=ade_demo cache_tokens=false": "leaves nothing to encode",
    "convert +experiment=ade_demo checkpoint=nowhere": "There is no file at",
    "convert +experiment=ade_demo checkpoint=authors.t7 init_from=run": "init_from would replace",
    "convert +experiment=ade_cgqa checkpoint=authors.t7": "There is no dataset in",
}


def test_help_and_mistakes_need_no_model_library():
    shutil.copytree(min(REPOSITORY.glob("tests/fixtures/**/metrics.jsonl")).parent, "run")
    Path("authors.t7").touch()
    helps = [f"{command} --help" for command in COMMANDS]
    ends = json.loads(python("-c", SCRIPT, *helps, *MISTAKES).stdout.splitlines()[-1])
    assert {line: ends[line] for line in helps} == {line: [0, []] for line in helps}
    for line, expected in MISTAKES.items():
        message, libraries = ends[line]
        assert expected in message, line
        assert libraries == [], line
