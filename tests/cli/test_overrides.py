"""A path or a name arrives as it was typed, and Hydra's own spellings keep their meaning."""

import os
import random
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf

from czsl.cli import COMMANDS
from czsl.cli.launch import run_command, sweep_job_dir
from czsl.cli.overrides import as_changes, quote_if_needed, typed_keys
from czsl.cli.setting_types import PARTS, SettingTypes
from czsl.config.composition import CONFIG_DIR, compose, flatten
from czsl.config.schema import RunSettings
from czsl.runs.folder import RunFolder

TRAIN = ("model=csp", "dataset.root=somewhere")
AWKWARD = [
    *("1.10", "1e3", "007", "1_000", "+5", "-.5", "inf", "true", "False", "null", "???", "[old]", "{a:1}", "a,b"),
    *("it's", 'say "hi"', "'", "a\\b", "a\\\\b", "end\\", "${", "a${b", "$5", " lead", "trail ", "range(3)", "int(3)"),
    *("a (copy)", "#1", "a=b", "a\nb", "café", "红色,蓝色", "أحمر", "🙂"),
]  # fmt: skip


def jobs(command, *arguments):
    """The dotted keys and values that each job of a command gets."""
    configs = []
    run_command(command, lambda config: configs.append(flatten(config)), arguments)
    return configs


def error_of(command, *arguments):
    with pytest.raises(SystemExit) as stopped:
        jobs(command, *arguments)
    return stopped.value.code


def test_awkward_text_stays_as_typed():
    entries = {f"dataset.aliases.label{number}": text for number, text in enumerate(AWKWARD)}
    typed = [f"+{key}={text}" for key, text in entries.items()]
    assert jobs("train", *TRAIN, *typed)[0].items() >= entries.items()
    single = {key: text for key, text in entries.items() if "," not in text and not text.endswith("(3)")}
    (swept,) = jobs("train", "-m", *TRAIN, *(f"+{key}={text}" for key, text in single.items()))
    assert swept.items() >= single.items()
    assert as_changes(typed) == entries
    assert (
        flatten(compose("train", [*TRAIN, *(quote_if_needed(text, False) for text in typed)])).items()
        >= entries.items()
    )


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("train", "dataset.root cache_dir output_dir wandb.project word_vectors.glove backbone.name"),
        ("evaluate", "checkpoint scores dataset.root backbone.name word_vectors.text_encoder"),
        ("predict", "checkpoint images pairs backbone.name"),
        ("retrieve", "checkpoint text label image images"),
        ("prepare", "source table.sheet table.columns.image archives download.dir vector_sources.glove"),
        ("report", "runs dataset.root"),
        ("resume", "resume"),
    ],
)
def test_every_command_knows_its_text_keys(command, keys):
    (config,) = jobs(command, *(f"{key}=2024.10" for key in keys.split()))
    assert {config[key] for key in keys.split()} == {"2024.10"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_key_of_a_command_has_a_type(command):
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        config = flatten(OmegaConf.to_container(hydra.compose(command)))
    keys = [key for key in config if key.partition(".")[0] not in (*PARTS, "emd")]
    assert [key for key in keys if not SettingTypes([command]).of(tuple(key.split(".")))] == []


def test_the_options_of_a_part_go_by_its_constructor():
    typed = "labels.prefix=1.10", "backbone.pretrained=null", "labels.dropout=0.10", "labels.train_prefix=true"
    (config,) = jobs("train", *TRAIN, *typed, "backbone.name=null")
    assert [config[text.partition("=")[0]] for text in typed] == ["1.10", None, 0.1, True]
    assert config["backbone.name"] == "null"


def test_a_users_own_model_too(monkeypatch):
    Path("tagged_model.py").write_text(
        "from typing import Literal\n"
        "class Tagged:\n"
        "    def __init__(self, *, tag: str | None, size: int | Literal['auto'], note: str = ''): ...\n"
    )
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/tagged.yaml").write_text("_target_: tagged_model.Tagged\ntag: null\nsize: auto\n")
    monkeypatch.syspath_prepend(Path.cwd())
    typed = "model.tag=1.10", "model.size=16", "+model.note=true"
    (config,) = jobs("train", "--config-dir", "mine", "model=tagged", "dataset.root=x", *typed)
    assert [config[f"model.{key}"] for key in ("tag", "size", "note")] == ["1.10", 16, "true"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("wandb.group=null", None),
        ("wandb.group='null'", "null"),
        ('wandb.group="a, b"', "a, b"),
        ("wandb.group=a\\,b", "a,b"),
        ("wandb.group=a\\${seed}", "a${seed}"),
        ("output_dir=outputs/${seed}", "outputs/0"),
        ("output_dir=résultats/${dataset.name},${seed}", "résultats/custom,0"),
        ("trainer.lr=1e-3", 0.001),
        ("trainer.augment=[flip, rotation]", ["flip", "rotation"]),
        ("dataset.tolerate=[]", []),
    ],
)
def test_hydras_spellings_keep_their_meaning(typed, expected):
    config = flatten(compose("train", [*TRAIN, quote_if_needed(typed, False)]))
    assert config[typed.partition("=")[0]] == expected


def test_null_keeps_the_stored_value():
    (config,) = jobs("evaluate", "dataset.root=null", "backbone.name=null", "checkpoint=null")
    assert config["dataset.root"] is config["backbone.name"] is config["checkpoint"] is None


def test_lists_and_sections_hold_text():
    Path("[old]").mkdir()
    assert jobs("report", "runs=[old]")[0]["runs"] == "[old]"
    assert jobs("report", "runs=[1.10, été,'a,b',[old],men's]")[0]["runs"] == ["1.10", "été", "a,b", "[old]", "men's"]
    (config,) = jobs("prepare", "table={sheet:1.10,columns:{image:fotoğraf}}", "+dataset.aliases={Faux.Fur: true}")
    assert (config["table.sheet"], config["table.columns.image"]) == ("1.10", "fotoğraf")
    assert config["dataset.aliases.Faux.Fur"] == "true"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("text=tea,café", ["tea", "café"]),
        ("text=1.1, 1.10,true,null,???", ["1.1", "1.10", "true", None, "???"]),
        ("text=men's,women's,'a,b',é\\,è", ["men's", "women's", "a,b", "é,è"]),
        ("text=choice(1.10,红)", ["1.10", "红"]),
        ("text=a (1,2),${topk}é", ["a (1,2)", "5é"]),
        ("topk=range(1,3)", [1, 2]),
        ("topk=1,2", [1, 2]),
    ],
)
def test_a_sweep_runs_a_job_for_each_value(typed, expected):
    assert [config[typed.partition("=")[0]] for config in jobs("retrieve", "checkpoint=x", "-m", typed)] == expected


def test_a_path_that_exists_is_taken_as_typed():
    for name in "a${b}", "a${seed}", "a0", "x,y", "'q'", "a\\ b":
        Path(name).mkdir()
    typed = {"dataset.root": "a${seed}", "data_dir": "a${b}/new", "cache_dir": "'q'", "word_vectors.glove": "a\\ b"}
    typed |= {"backbone.name": "local-dir:a${seed}", "backbone.pretrained": "x,y"}
    (config,) = jobs("train", "-m", "model=csp", *map("=".join, typed.items()), "wandb.group=a${b}/${seed}")
    assert config.items() >= (typed | {"wandb.group": "a${b}/0"}).items()


@pytest.mark.parametrize("name", ["a,b", "1.10", "a${topk}"])
def test_a_sweeps_folder_keeps_its_name(name):
    Path(name).mkdir()
    seen = []
    arguments = ["-m", "checkpoint=x", "text=c,d", f"output_dir={name}", "+extra=1"]
    run_command("retrieve", lambda _: seen.append((sweep_job_dir(), typed_keys())), arguments)
    assert seen == [(Path(name, job).absolute(), ["checkpoint", "text", "output_dir", "extra"]) for job in "01"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["source=a${b}/labels.csv"], ["source=a${b}/labels.csv", "write \\${"]),
        (["source=a${b:c}"], ["source=a${b:c}", "write \\${"]),
        (["-m", "source=a(,b"], ["a bracket is not closed", "Quote each"]),
        (["-m", "source=a,,b"], ["one of them is empty"]),
        (["+dataset.aliases.carré=square"], ["carré", "experiment file"]),
        (["+dataset.aliases={1.10:size}"], ["1.10", "experiment file"]),
    ],
)
def test_what_cannot_be_read_says_why(arguments, expected):
    message = error_of("prepare", *arguments)
    assert all(part in message for part in expected), message


def random_texts(seed, count):
    """Pieces that mean something to Hydra, OmegaConf or YAML, mixed with characters from all of Unicode."""
    chance = random.Random(seed)
    pieces = [*"'\"\\\\,:=[]{}()$?#*&!|>%@` \t\n.-01e", "${", "${seed}", "???", "null", "true", "\u2028", "\ufeff"]

    def piece():
        if chance.random() < 0.75:
            return chance.choice(pieces)
        return chr(chance.choice([chance.randrange(0xA0, 0xD800), chance.randrange(0xE000, 0x20000)]))

    return ["".join(piece() for _ in range(chance.randint(1, 5))) for _ in range(count)]


def stored_and_read_back(*arguments):
    folder = RunFolder(Path("run").absolute())
    run_command("train", lambda config: folder.write_config(RunSettings.of(config).to_dict(), {}), arguments)
    return RunSettings.of(folder.config())


def is_hydras_spelling(text):
    escapes = any(f"\\{mark}" in text for mark in (*"()[]{}:=, \t", "${"))
    return escapes or (text[0] == text[-1] and text[0] in "'\"") or "}" in text.partition("${")[2]


def test_any_text_comes_back_as_a_name():
    texts = [text for text in random_texts(0, 400) if not is_hydras_spelling(text)] + AWKWARD
    aliases = {f"label{number}": text for number, text in enumerate(texts)}
    typed = [f"+dataset.aliases.{label}={text}" for label, text in aliases.items()]
    assert stored_and_read_back(*TRAIN, *typed).dataset.aliases == aliases


def test_any_text_comes_back_as_a_path():
    names = [text for text in {*random_texts(1, 400), *AWKWARD} if text not in (".", "..")]
    for name in names:
        os.makedirs(name, exist_ok=True)
    typed = [f"+dataset.sources.part{number}={name}" for number, name in enumerate(names)]
    assert list(stored_and_read_back(*TRAIN, *typed).dataset.sources.values()) == names
    assert [as_changes([f"resume={name}"])["resume"] for name in names] == names
    for name in sorted(names)[::150]:
        assert stored_and_read_back("model=csp", f"dataset.root={name}").dataset.root == Path(name).absolute()


def test_a_spelling_of_hydras_is_read_or_refused_in_plain_words():
    for text in filter(is_hydras_spelling, random_texts(2, 60)):
        try:
            (config,) = jobs("resume", f"resume={text}")
        except SystemExit as stopped:
            message = stopped.code
            assert "\\${" in message, text
        else:
            assert isinstance(config["resume"], str | int)
