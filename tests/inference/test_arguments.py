import json
import subprocess
import sys

from PIL import Image

from tests.helpers import REPOSITORY

SCRIPT = """
import importlib, json, sys
messages = []
for command, *arguments in json.loads(sys.argv[1]):
    try:
        importlib.import_module(f"czsl.{command}").main(arguments)
    except SystemExit as error:
        messages.append(str(error))
print(json.dumps([messages, "torch" in sys.modules]))
"""


def test_a_mistake_in_the_arguments_is_refused_before_torch_is_imported(tmp_path):
    photo = tmp_path / "photo.png"
    Image.new("RGB", (8, 8)).save(photo)
    (tmp_path / "results.json").write_text("mine")
    gone = tmp_path / "gone"
    mistakes = [
        (["evaluate", f"checkpoint={gone}"], "There is no run folder or checkpoint"),
        (["evaluate", f"checkpoint={photo}", f"output_dir={tmp_path}"], "holds results.json"),
        (["predict", f"checkpoint={tmp_path}", f"images={photo}"], "has no checkpoints/best.pt"),
        (["predict", f"checkpoint={photo}", f"images={photo}", f"pairs={gone}"], "Check pairs="),
        (["predict", f"checkpoint={photo}", f"images={photo}", "world=open", "split=val"], "narrows the closed world"),
        (["retrieve", f"checkpoint={gone}", "text=red"], "There is no run folder or checkpoint"),
        (["report", f"runs={gone}"], "There is no folder"),
    ]
    command = [sys.executable, "-c", SCRIPT, json.dumps([arguments for arguments, _ in mistakes])]
    printed = subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY, check=True)
    messages, has_torch = json.loads(printed.stdout)
    for message, (_, expected) in zip(messages, mistakes, strict=True):
        assert expected in message
    assert not has_torch
