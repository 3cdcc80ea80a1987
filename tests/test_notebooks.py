"""The notebooks run at small size, and show tables and figures."""

import re
from pathlib import Path

import pytest

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
NOTEBOOKS = sorted((Path(__file__).resolve().parents[1] / "notebooks").glob("*.ipynb"))
SMALL = {
    "N_EVENTS": "20",
    "CATALOGS": "2",
    "SIZES": "[10]",
    "SHIFTS": "[10]",
    "DETECTORS": "['o5']",
    "BIAS_DETECTORS": "['o4b']",
    "MINUTES": "4",
    "MODEL": repr(str(NOTEBOOKS[0].parents[1] / "examples/hierarchical.py")),
    "EVENTS": "'o3'",
}


@pytest.mark.validate
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path, request):
    notebook = nbformat.read(path, 4)
    if "\nEVENTS = " in notebook.cells[1].source:
        (tmp_path / "o3").symlink_to(request.getfixturevalue("data") / "gwtc3/o3")
    for cell in notebook.cells:
        cell.source = re.sub(
            r"^([A-Z_]+) = .*", lambda m: f"{m[1]} = {SMALL[m[1]]}", cell.source, flags=re.M
        )
    # A bar appears only once a step has been slow, and would pass for a warning below.
    notebook.cells.insert(0, nbformat.v4.new_code_cell("import bhpop; bhpop.show_progress(False)"))
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert {"text/html", "image/png"} <= {
        kind for output in outputs for kind in output.get("data", {})
    }
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
