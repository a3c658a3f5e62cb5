"""`czsl COMMAND --help`, made of the comments and defaults in configs/COMMAND.yaml."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import yaml

from czsl.config.composition import CONFIG_DIR

# A top-level key, with the comments above it and the indented lines below it.
_BLOCK = re.compile(r"^(\n?(?:#.*\n)*(\w+):.*\n(?: .*\n)*)", re.MULTILINE)
_FOOTER = """\
Write a nested key with dots, as in a.b=1. ??? marks a key that needs a value.
  --cfg job         print every key with the value that this command line gives it, and run nothing
  --config-dir DIR  also look in DIR for configs of your own
  --hydra-help      list Hydra's other flags"""


def command_help(command: str, config_dir: Path | None = None) -> str:
    """The usage, keys and choices of a command. `config_dir` holds the user's own configs."""
    folders = [CONFIG_DIR, config_dir] if config_dir else [CONFIG_DIR]
    usage = re.sub(r"(?m)^# ?", "", _text(command).partition("defaults:")[0])
    keys, groups = _keys_and_groups(command)
    if "dataset" in groups and "dataset" not in keys:
        dataset = _text(f"dataset/{groups['dataset']}").partition("\n")[2]
        keys = {"dataset": f"dataset:\n{textwrap.indent(dataset, '  ')}"} | keys
    lines = re.sub(r"(?m)\n+(^#.*\n(?:#.*\n)*)", r"\n\n\1", "".join(keys.values()))  # a blank line above each heading
    sections = [usage, "Keys, with their defaults:", textwrap.indent(lines.strip(), "  ")]
    for group, default in groups.items():
        sections.append(_listing(f"{group}=NAME (default: {default}):", _choices(group, folders)))
    if command in ("train", "encode"):
        sections.append(_listing("+experiment=NAME:", _experiments(folders)))
    return "\n\n".join(section.rstrip() for section in [*sections, _FOOTER])


def _text(config: str) -> str:
    return (CONFIG_DIR / f"{config}.yaml").read_text("utf-8")


def _keys_and_groups(config: str) -> tuple[dict[str, str], dict[str, str]]:
    """Each top-level key's lines and each group's default, in a file and in those that it includes."""
    text = _text(config)
    keys = {key: lines for lines, key in _BLOCK.findall(text) if key not in ("defaults", "hydra")}
    groups: dict[str, str] = {}
    for entry in yaml.safe_load(text).get("defaults", []):
        if isinstance(entry, dict):
            groups |= entry
        elif entry not in ("_self_", "common"):
            included_keys, included_groups = _keys_and_groups(entry)
            keys |= {key: lines for key, lines in included_keys.items() if key not in keys}
            groups |= included_groups
    return keys, groups


def _choices(group: str, folders: Sequence[Path]) -> list[str]:
    return sorted({file.stem for folder in folders for file in (folder / group).glob("*.yaml")})


def _experiments(folders: Sequence[Path]) -> list[str]:
    """Those of one method are joined as a shell would write them: ade_{cgqa,demo}."""
    datasets = _choices("dataset", folders)
    endings = defaultdict(list)
    for name in _choices("experiment", folders):
        dataset = next((dataset for dataset in datasets if name.endswith(f"_{dataset}")), "")
        endings[name.removesuffix(dataset)].append(dataset)
    return [stem + (f"{{{','.join(ends)}}}" if len(ends) > 1 else ends[0]) for stem, ends in endings.items()]


def _listing(title: str, names: Sequence[str]) -> str:
    return f"{title}\n{textwrap.indent(textwrap.fill('  '.join(names), 116), '  ')}"
