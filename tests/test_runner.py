"""Studies on a real Dask scheduler, with workers and commands that get killed."""

import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import distributed
import psutil
import pytest

import bhpop
from bhpop.runtime.runner import run_catalogs, run_tasks
from bhpop.runtime.storage.checkpoint import open_checkpoint

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/density.py"
STUDY = f"recover --model {EXAMPLE} --fix beta=1 m_fall=50 drift=0"
STUDY += " --catalogs 16 --n-events 8 --no-report --quiet"
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.validate
def test_a_killed_worker_or_command_changes_no_result(tmp_path):
    with ExitStack() as stack:

        def start(*arguments, **options):
            process = stack.enter_context(
                subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, **options)
            )
            stack.callback(process.kill)
            return process

        def finished():
            return len(list(tmp_path.glob("remote.unfinished/catalog-*")))

        dask = ["--scheduler-file", "scheduler.json", *LOOPBACK]
        start("-m", "dask", "scheduler", "--port", "0", *dask, stderr=subprocess.DEVNULL)
        workers = [
            start(
                "-m",
                "dask",
                "worker",
                "--nthreads",
                "1",
                "--no-nanny",
                *dask,
                stderr=subprocess.DEVNULL,
            )
            for _ in range(2)
        ]
        (tmp_path / "unguarded.py").write_text(
            f"from bhpop.cli import main\nraise SystemExit(main('{STUDY} --out local'.split()))"
        )
        assert start("unguarded.py").wait() == 0
        address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
        command = ["-m", "bhpop", *STUDY.split(), "--out", "remote", "--scheduler", address]
        first = start(*command)
        wait_for(lambda: finished() >= 2)
        first.kill()
        kept = finished()
        assert kept < 12
        changed = start(*command, "--seed", "1", stderr=subprocess.PIPE)
        assert b"seed differs (it was 0)" in changed.communicate()[1] and changed.returncode == 2
        second = start(*command)
        wait_for(lambda: finished() > kept)
        workers[0].kill()
        assert second.wait() == 0
    local, remote = (
        (tmp_path / name / "catalogs.json").read_text() for name in ("local", "remote")
    )
    assert local == remote and "failure" not in local


@pytest.mark.validate
def test_ctrl_c_is_clean_and_keeps_finished_catalogs(tmp_path):
    command = [sys.executable, "-m", "bhpop", *STUDY.replace("16", "500").split(), "--out", "out"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: process.poll() or list(tmp_path.glob("out.unfinished/catalog-*")))
        listening = [
            c.laddr.ip
            for c in psutil.Process(process.pid).net_connections()
            if c.status == "LISTEN"
        ]
        process.send_signal(signal.SIGTERM)
        message = process.communicate()[1]
    assert set(listening) <= {"127.0.0.1"}
    assert (process.returncode, message) == (130, "bhpop: interrupted; the same command resumes\n")
    assert [path.name for path in tmp_path.iterdir()] == ["out.unfinished"]


def test_tasks_run_on_a_cluster_that_is_passed_whole():
    quiet = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **quiet) as cluster:
        for _ in range(2):
            used = dict(run_tasks(lambda _: distributed.get_worker().address, range(3), cluster))
            assert used == dict.fromkeys(range(3), cluster.workers[0].address)


def test_a_tasks_own_error_reaches_the_user_as_it_is():
    with pytest.raises(bhpop.BhpopError, match="unknown model"):
        list(run_tasks(lambda number: bhpop.model(str(number)), range(3)))


def test_a_resumed_job_says_how_much_was_done(tmp_path, capsys):
    bhpop.show_progress()
    with open_checkpoint(tmp_path, {}) as checkpoint:
        checkpoint.write("catalog-1.json", {"square": "kept"})
        records = run_catalogs(lambda number: {"square": number**2}, 3, checkpoint, None)
    assert [record["square"] for record in records] == [0, "kept", 4]
    assert "Resuming: 1 of 3 catalogs are done" in capsys.readouterr().err


def test_a_work_folder_never_takes_over_another(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with (
        pytest.raises(bhpop.BhpopError, match="not bhpop's unfinished work"),
        open_checkpoint(tmp_path, {}),
    ):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
