import ast
import re
import runpy
import subprocess
import sys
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
    assert all(callable(getattr(bhpop, name)) for name in bhpop.__all__)
    assert not {path.stem for path in (ROOT / "interface").glob("*.py")} & set(bhpop.__all__)
    assert {name for names in bhpop._HOMES.values() for name in names} == set(bhpop.__all__)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import bhpop.cli as c; c.main(['fit', '--modle', 'x'])", ["jax", "torch"]),
        ("import bhpop.cli as c\ntry: c.main(['--help'])\nexcept SystemExit: 0", ["jax", "torch"]),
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


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_the_docs_show_the_examples_that_the_tests_run(path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-model.md").read_text(), re.S)
    assert path.read_text() in blocks
    assert len(path.read_text().splitlines()) < 30
