"""Imports run one way."""

import ast
from pathlib import Path

import bootfit

#: Each package may import only from those before it.
LAYERS = [
    "errors",
    "core",
    "functions",
    "models",
    "inputs",
    "batch",
    "inference",
    "starts",
    "files",
    "reports",
    "plots",
    "results",
    "fitting",
    "command",
]
ROOT = Path(bootfit.__file__).parent


def imports():
    for path in ROOT.glob("*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield path.relative_to(ROOT).as_posix(), (prefix + alias.name).split(".")


def test_layers():
    upward = [
        (file, name)
        for file, name in imports()
        if name[0] == "bootfit"
        and name[1:]
        and name[1] in LAYERS[LAYERS.index(file.split("/")[0]) + 1 :]
    ]
    assert upward == []


def test_one_file_imports_jaxopt():
    assert {file for file, name in imports() if name[0] == "jaxopt"} == {"core/with_jaxopt.py"}
