import ast
import inspect
import pkgutil
import re
import runpy
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

import bhpop

ROOT = Path(__file__).resolve().parents[1]
BELOW_STUDIES = {"populations", "catalogs", "simulators", "likelihood", "sbi_runs"}
MAY_IMPORT = {
    "runtime": set(),
    "populations": set(),
    "catalogs": {"populations"},
    "simulators": {"populations", "catalogs"},
    "likelihood": {"populations", "catalogs"},
    "sbi_runs": {"populations", "catalogs", "simulators"},
    "studies": BELOW_STUDIES,
    "reports": BELOW_STUDIES | {"studies"},
}


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}: relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        else:
            continue
        yield from (f"{name}.".split(".")[1] for name in names if name.split(".")[0] == "bhpop")


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_layers_import_only_what_is_below_them(layer):
    found = {name for path in (ROOT / layer).rglob("*.py") for name in imported_layers(path)}
    assert found
    assert found <= MAY_IMPORT[layer] | {layer, "runtime"}


def test_every_public_name_loads_and_no_module_shadows_one():
    functions = [name for name in bhpop.__all__ if callable(getattr(bhpop, name))]
    assert set(bhpop.__all__) - set(functions) == {"blocks", "components", "remnants"}
    assert not {path.stem for path in (ROOT / "interface").iterdir()} & set(functions)


def test_every_folder_is_installed_and_small():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"][
        "packages"
    ]
    for layer in (*MAY_IMPORT, "interface"):
        for folder in (path.parent for path in (ROOT / layer).rglob("__init__.py")):
            assert (
                ".".join(("bhpop", *folder.relative_to(ROOT).parts)).replace(".interface", "")
                in packages
            )
            assert len(list(folder.glob("[!_]*.py"))) <= 13


def test_every_public_definition_has_a_docstring():
    """A method that overrides another inherits its docstring."""
    names = [found.name for found in pkgutil.walk_packages(bhpop.__path__, "bhpop.")]
    missing = []
    for module in (import_module(name) for name in names if not name.endswith("__main__")):
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name[0] != "_":
                missing += [f"{module.__name__}.{node.name}"] * (not ast.get_docstring(node))
                methods = [
                    n.name
                    for n in node.body
                    if isinstance(node, ast.ClassDef) and isinstance(n, ast.FunctionDef)
                ]
                missing += [
                    f"{module.__name__}.{node.name}.{name}"
                    for name in methods
                    if name[0] != "_"
                    and not any(
                        getattr(vars(base).get(name), "__doc__", None)
                        for base in getattr(module, node.name).__mro__
                        if name in vars(base)
                    )
                ]
    assert not missing


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import bhpop; bhpop.blocks.log_normal, bhpop.components.fiducial", ["torch"]),
        ("import bhpop.cli as c; c.main(['fit', '--modle', 'x'])", ["jax", "torch"]),
        (
            "import bhpop.cli as c\ntry: c.main(['train', '--help'])\nexcept SystemExit: 0",
            ["jax", "torch"],
        ),
        (
            "import bhpop; bhpop.fit, bhpop.simulate, bhpop.recover, bhpop.forecast",
            ["torch", "matplotlib", "distributed"],
        ),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, absent):
    check = f"\nimport sys; assert not set({absent}) & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code + check]).returncode == 0


def test_the_api_reference_is_current():
    assert runpy.run_path(ROOT / "docs/api.py")["reference"]() == (ROOT / "docs/api.md").read_text()


SHORT_EXAMPLES = sorted(set(ROOT.glob("examples/*.py")) - {ROOT / "examples/hierarchical.py"})


@pytest.mark.parametrize("path", SHORT_EXAMPLES, ids=lambda path: path.name)
def test_the_docs_show_the_examples_that_the_tests_run(path):
    blocks = re.findall(
        r"```python\n(.*?)```", "".join(page.read_text() for page in ROOT.glob("docs/*.md")), re.S
    )
    assert path.read_text() in blocks
    assert len(path.read_text().splitlines()) < 30
