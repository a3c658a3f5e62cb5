"""`czsl COMMAND --help` gives each key with its default and a few words."""

import re
from importlib import import_module
from pathlib import Path
from textwrap import dedent

import hydra
import pytest
from omegaconf import OmegaConf

from czsl.cli import COMMANDS
from czsl.config.composition import CONFIG_DIR, flatten


def help_of(capsys, command, *arguments):
    with pytest.raises(SystemExit) as stopped:
        import_module(f"czsl.{command}").main([*arguments, "--help"])
    assert stopped.value.code == 0
    return capsys.readouterr().out


def experiments_in(shown):
    listing = shown.partition("\n+experiment=NAME:\n")[2].partition("\n\n")[0]
    found = re.findall(r"(\w+)(?:\{(.*?)\})?", listing)
    return {stem + ending for stem, endings in found for ending in endings.split(",")}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_key_has_its_default_and_a_description(capsys, command):
    shown = help_of(capsys, command)
    assert shown.startswith(f"czsl {command} ")
    keys = dedent(re.search(r"defaults:\n\n(.*?)\n\n\S", shown, re.DOTALL)[1])
    assert [line for line in keys.splitlines() if re.match(r" *\w+: ", line) and "  # " not in line] == []

    # Hydra's own composition, without the model, which sets values of its own.
    parts = ["~model", "~backbone", "~labels"] if command in ("train", "encode", "convert") else []
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        defaults = flatten(OmegaConf.to_container(hydra.compose(command, parts)))
    described = flatten(OmegaConf.to_container(OmegaConf.create(keys)))
    if command == "prepare":  # the other keys of a dataset belong to the group's files
        defaults = {key: value for key, value in defaults.items() if key in described or "dataset." not in key}
    assert described == defaults

    experiments = {file.stem for file in CONFIG_DIR.glob("experiment/*.yaml")}
    assert experiments_in(shown) == (experiments if command in ("train", "encode") else set())
    assert "overlays" not in shown


def test_a_users_own_configs_are_listed(capsys):
    for file in Path("mine/experiment/first_try.yaml"), Path("mine/model/my_model.yaml"):
        file.parent.mkdir(parents=True)
        file.touch()
    shown = help_of(capsys, "train", "--config-dir", "mine")
    assert "first_try" in experiments_in(shown)
    assert "my_model" in shown.split()


def test_resuming_has_its_own_help(capsys):
    assert help_of(capsys, "train", "resume=run").startswith("czsl train resume=RUN_DIR")
