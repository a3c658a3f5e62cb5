"""Imports point one way, from the commands down to the utilities."""

import ast
from importlib.util import resolve_name

from czsl.cli import COMMANDS
from tests.helpers import REPOSITORY

# From the top. A module may import from its own layer and from those below it.
LAYERS = [
    ["__main__", *COMMANDS],
    ["cli", "__init__"],  # `__init__` is the public names that `from czsl import ...` gives
    ["api"],
    ["training", "inference", "reporting", "conversion", "preparation", "deployment"],
    ["runs"],
    ["evaluation"],
    ["models"],
    ["backbones", "labels"],
    ["data"],
    ["cache"],
    ["config"],
    ["utils", "__version__", "__file__"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def parts_used(source, package):
    """The top-level parts of czsl that a module imports anywhere, or reaches as `czsl.NAME` after `import czsl`."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            names.append(f"{node.value.id}.{node.attr}")
    parts = {name.split(".")[1] for name in names if name.startswith("czsl.")}
    return {part if part in DEPTH else "__init__" for part in parts}


def test_no_import_runs_upward():
    upward = []
    for file in sorted((REPOSITORY / "czsl").rglob("*.py")):
        path = file.relative_to(REPOSITORY).with_suffix("")
        used = parts_used(file.read_bytes(), ".".join(path.parent.parts))
        upward += [f"{path} -> {part}" for part in used if DEPTH[part] < DEPTH[path.parts[1]]]
    assert upward == []


def test_imports_in_functions_and_for_types_count():
    source = "if TYPE_CHECKING:\n    from czsl import Model, runs\ndef f():\n  import czsl.api\n  from .. import cli"
    assert parts_used(source, "czsl.data") == {"__init__", "runs", "api", "cli"}
