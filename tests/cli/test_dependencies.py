"""Every package that is imported is declared in pyproject.toml, and not just there because another needs it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.helpers import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
OURS = {path.stem for folder in (REPOSITORY, REPOSITORY / "scripts") for path in folder.iterdir()}


def imported_in(folder):
    """Top-level module -> a file that imports it, also inside a function."""
    found = {}
    for file in (REPOSITORY / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                found |= {alias.name.partition(".")[0]: file for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found[node.module.partition(".")[0]] = file
    return found


@pytest.fixture(scope="module")
def providers():
    return {module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()}


@pytest.mark.parametrize(("folder", "extras"), [("czsl", ["onnx"]), ("scripts", ["dev"]), ("tests", list(EXTRAS))])
def test_every_import_is_declared(providers, folder, extras):
    requirements = [*PROJECT["dependencies"], *(line for extra in extras for line in EXTRAS[extra])]
    declared = {canonicalize_name(Requirement(line).name) for line in requirements}
    libraries = {name: file for name, file in imported_in(folder).items() if name not in OURS | sys.stdlib_module_names}
    assert "torch" in libraries
    assert {name: file for name, file in libraries.items() if not providers.get(name, set()) & declared} == {}


def test_every_dependency_has_a_lower_bound():
    assert [line for line in PROJECT["dependencies"] if ">=" not in str(Requirement(line).specifier)] == []
