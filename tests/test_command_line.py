"""The commands, as users type them."""

import json
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import h5py
import pytest

import bhpop
from bhpop.cli import main
from bhpop.cli.parser import build_parser
from bhpop.runtime import progress

ROOT = Path(__file__).resolve().parents[1]
DATA = "--events mock/events.h5 --injections mock/injections.h5"


@pytest.fixture
def folder(mock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mock.save("mock", report=False)
    (tmp_path / "cut.h5").write_bytes((tmp_path / "mock/events.h5").read_bytes()[:3000])
    (tmp_path / "empty.h5").touch()
    (tmp_path / "broken.py").write_text("import bhpop\nmodel = undefined\n")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["strain"] = [1.0]
    return tmp_path


FIT = "fit --model truncated"
MISTAKES = {
    f"{FIT} --events nowhere.h5 --injections mock/injections.h5": "nowhere.h5: no such file",
    f"{FIT} --events cut.h5 --injections mock/injections.h5": "cut.h5: cannot be read",
    f"{FIT} --events empty.h5 --injections mock/injections.h5": "empty.h5: cannot be read",
    f"{FIT} --events other.h5 --injections mock/injections.h5": "other.h5: holds no posterior",
    f"{FIT} --events mock/injections.h5 --injections mock/injections.h5": "holds injections, not",
    f"{FIT} --events mock/events.h5 --injections mock/events.h5": "events.h5: holds no injections",
    f"{FIT} --events mock/events.h5 --injections cut.h5": "cut.h5: cannot be read",
    f"{FIT} --events mock/events.h5 --injections mock": "mock: is a folder",
    f"{FIT} --events mock/summary.json --injections cut.h5": "summary.json: cannot be read",
    f"{FIT} {DATA} --fix kapa=1": "did you mean kappa",
    f"{FIT} {DATA} --fix kappa=1 --prior kappa=2": "kappa is given twice",
    f"{FIT} {DATA} --exclude GW150914": "unknown event",
    f"{FIT} {DATA} --spin gaussian-chi-eff": "has no chi_eff column",
    f"{FIT} {DATA} --sampler nust": "did you mean nuts",
    f"{FIT} {DATA} --cosmology Plank18": "did you mean Planck18",
    f"{FIT} {DATA} --seed -1": "seed must be",
    f"{FIT} {DATA} --nonsense": "unknown option '--nonsense'",
    f"{FIT} {DATA} --sampelr nuts": "did you mean --sampler",
    f"{FIT} {DATA} --max-far 0.25": "already counted as found",
    f"{FIT} {DATA} --select gwtc5": "unknown event list",
    f"{FIT} {DATA} --settings empty.h5": "empty.h5: holds no settings",
    "forcast": "did you mean forecast",
    "forecast --model truncated --sizes 100,1,000": "whole numbers, such as",
    "forecast --model truncated --against-fix kappa=0 --catalogs 5": "at least 19 catalogs",
    "forecast --model truncated --against-set kappa=0": "needs a rival",
    "forecast --model truncated --against-model truncated": "hypotheses are the same",
    "forecast --model truncated --sizes 100 6000": "fits, which reach 5,000 events",
    "forecast --model truncated --against kappa=0": "use --against-fix",
    "demo now": "see `bhpop demo --help`",
    "forecast --truth mock": "not a bhpop fit file",
    "recover --model truncated --catalogs 1000000": "from 1 to 100,000",
    "recover --model truncated --route nueral": "did you mean neural",
    "recover --model truncated --scheduler nonsense://127.0.0.1:1": "no Dask scheduler",
    "check mock": "not a bhpop fit file",
    "check mock --exclude GW190521": "needs --events",
    "reproduce golomb-2024 --events mock": "give both --events and --injections",
    f"fit --model progenitr {DATA}": "unknown model 'progenitr'; did you mean progenitor",
    f"fit --model broken.py {DATA}": "broken.py, line 2: NameError",
    "simulate --model truncated --n-events 5 --set mass=3": "unknown parameter 'mass'",
    "simulate --model truncated --n-events 5 --set beta=one": "not a number",
    "simulate --model truncated --n-events 5 --set beta=nan": "finite number",
    "simulate --model truncated --n-events 1000000000": "from 1 to 100,000",
    "simulate --model truncated --n-events 5 --rate 20": "either the number of events",
    "simulate --model truncated --n-events 5 --detector o6": "unknown detector",
    "simulate --model truncated --n-events 5 --detector o3:0": "a run must last",
    "simulate --model truncated --n-events 5 --set beta=1 beta=2": "beta is given twice",
    "forecast --truth mock --fix beta=1": "takes no --fix",
    "calibrate": "give --injections",
    "compare mock mock": "not a bhpop fit file",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gives_one_line_and_no_output(command, folder, capsys):
    before = sorted(folder.iterdir())
    assert main([*shlex.split(command), "--out", "out"]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("bhpop: error: ") and MISTAKES[command] in line
    assert [path for path in sorted(folder.iterdir()) if path.name != "__pycache__"] == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate --model truncated --n-events 5 --out mock", "pass --overwrite"),
        (f"{FIT} {DATA} --out mock --overwrite", "holds the input"),
        ("compare a b --out mock --overwrite", "holds a simulation, not a comparison"),
        (f"{FIT} {DATA} --out . --overwrite", "working folder"),
        (f"{FIT} {DATA} --out cut.h5/fit", "is a file"),
    ],
)
def test_a_finished_folder_is_kept(command, message, folder, capsys):
    before = (folder / "mock/summary.json").read_bytes()
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert (folder / "mock/summary.json").read_bytes() == before


def test_simulate_fit_and_compare_beside_a_users_own_likelihood_module(tmp_path):
    (tmp_path / "likelihood.py").write_text("raise SystemExit('the wrong module')")
    (tmp_path / "torch.py").write_text("raise SystemExit('no command here needs torch')")
    for command in (
        "simulate --model truncated --set m_break=45 --n-events 30 --out mock",
        f"{FIT} {DATA} --fix beta=1 --prior 'kappa=Normal(2, 1)' --seed 2 --out a --pdf",
        f"{FIT} {DATA} --out b --no-report",
        "compare a b --out both",
    ):
        done = subprocess.run(
            [sys.executable, "-m", "bhpop", *shlex.split(command), "--quiet"],
            cwd=tmp_path,
            capture_output=True,
        )
        assert (done.returncode, done.stderr) == (0, b"")
    assert json.loads((tmp_path / "mock/summary.json").read_text())["truth"]["m_break"] == 45
    summary = json.loads((tmp_path / "a/summary.json").read_text())
    assert summary["ess"] >= 2000 and summary["settings"]["seed"] == 2
    assert set(summary["parameters"]["kappa"]) == {"q05", "median", "q95"}
    assert summary["model"]["priors"]["beta"] == "1" and "beta" not in summary["parameters"]
    assert len(summary["data"]["injections"]["sha256"]) == 64
    assert {"report.html", "corner.png", "corner.pdf", "posterior.nc"} <= set(summary["files"])
    assert sorted(path.name for path in (tmp_path / "b").iterdir()) == [
        "events.csv",
        "popsummary.h5",
        "posterior.csv",
        "posterior.nc",
        "summary.json",
    ]
    assert "ln Bayes factor" in (tmp_path / "both/report.html").read_text()


def test_models_lists_parameters_units_and_priors(capsys):
    assert main(["models"]) == 0
    line, *_ = (row for row in capsys.readouterr().out.splitlines() if row.startswith("m_tr "))
    assert "M☉" in line and "TruncatedNormal(35, 5, low=20, high=50)" in line


def test_models_takes_one_name_with_or_without_its_option(capsys):
    assert main(["models", "--model", "truncated"]) == 0
    expected = capsys.readouterr().out
    assert main(["models", "truncated"]) == 0
    assert capsys.readouterr().out == expected and "m_tr " not in expected
    assert main(["models", "--fix", "kappa=1"]) == 2


def test_every_command_in_the_docs_parses():
    pages = "".join(p.read_text() for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    commands = re.findall(r"^bhpop (\w+ [^`\n]+)$", pages.replace("\\\n", ""), re.M)
    assert len(commands) > 20
    for command in commands:
        assert build_parser().parse_args(shlex.split(command)).command == command.split()[0]


@pytest.mark.parametrize("shown", [True, False])
def test_a_log_gets_the_time_left_unless_quiet(shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    bhpop.show_progress(shown)
    for _ in progress.progress_bar("Catalogs", 2, "catalogs", range(2)):
        time.sleep(0.02)
    bhpop.show_progress()
    assert bool(re.search(r"1/2 \[\d+:\d+<\d+:\d+", capsys.readouterr().err)) == shown


@pytest.mark.validate
def test_calibrate_writes_a_detector_that_simulate_uses(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = f"{data}/formats/GWTC-2.csv {data}/formats/GWTC-3-confident.csv"
    command = f"calibrate --injections {data}/gwtc3/injections_o3.h5 --events {data}/gwtc3/o3"
    assert main(f"{command} --snr-tables {tables} --out mine".split()) == 0
    assert {"widths.png", "found_redshift.png"} <= {
        path.name for path in (tmp_path / "mine").iterdir()
    }
    command = "simulate --model truncated --detector mine o3 --n-events 20 --no-report --out mock"
    assert main(command.split()) == 0
    mine, built_in = json.loads((tmp_path / "mock/summary.json").read_text())["runs"]
    assert mine["sensitive_volume_time"] == pytest.approx(
        built_in["sensitive_volume_time"], rel=0.02
    )
