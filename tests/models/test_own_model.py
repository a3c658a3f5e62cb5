import re
from pathlib import Path

from czsl import Predictor, train
from czsl.runs.folder import RunFolder
from tests.data.builders import write_files
from tests.helpers import REPOSITORY, arguments, miniature_dataset


def test_the_example_in_the_docs_trains_and_predicts(monkeypatch):
    page = (REPOSITORY / "docs/adding-a-model.md").read_text()
    files = dict(re.findall(r"`(my_\S+)`:\n\n```\w+\n(.*?)```", page, flags=re.DOTALL))
    monkeypatch.syspath_prepend(write_files(Path.cwd(), {name: text.encode() for name, text in files.items()}))
    small = [argument for argument in arguments("model=primitives") if not argument.startswith("model=")]
    train.main(["--config-dir", "my_configs", "model=two_heads", "output_dir=run", *small])
    assert RunFolder(Path("run")).config()["model"] == {"_target_": "my_models.two_heads.TwoHeads", "scale": 20.0}
    assert len(Predictor("run").predict(next(miniature_dataset().rglob("images/*/*")), topk=3)) == 3
