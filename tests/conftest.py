import gc
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

# Subprocesses inherit this too, so the tests leave the user's own cache alone.
_CACHE = tempfile.TemporaryDirectory()
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _CACHE.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
# Test processes share the cores, and threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tracing makes many short-lived objects, and each full collection walks all of JAX and torch.
gc.set_threshold(50_000)

# Workers that share no core run a fifth sooner. The import fixes their number of threads first.
if (_WORKER := os.environ.get("PYTEST_XDIST_WORKER")) and sys.platform == "linux":
    import bhpop.runtime.compute  # noqa: F401

    _CORES = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, _CORES[int(_WORKER[2:]) % len(_CORES) :: 2])

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(autouse=True)
def no_bars_from_slow_steps(monkeypatch):
    """What a test finds on standard error must not depend on the machine's speed."""
    monkeypatch.setattr("bhpop.runtime.progress.LOG_SECONDS", 3600)


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("BHPOP_DATA", ROOT.parent / "shared/data")).resolve()
    if not folder.is_dir():
        pytest.skip("the real data are absent; set BHPOP_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def reference(data):
    return json.loads((data / "reference.json").read_text())


@pytest.fixture(scope="session")
def real(data, reference):
    """The events and injections that a model's reference values belong to."""
    import bhpop

    def read(name):
        entry = reference[name]
        events = bhpop.read_events(data / folder for folder in entry["events"])
        return events, bhpop.read_injections(data / entry["injections"])

    return read


@pytest.fixture(scope="session")
def peer(tmp_path_factory):
    """gwpopulation, in a process of its own."""
    from importlib.util import find_spec

    if find_spec("gwpopulation") is None:
        pytest.skip("gwpopulation is not installed")

    def evaluate(**request):
        folder = tmp_path_factory.mktemp("peer")
        (folder / "request.json").write_text(json.dumps(request, default=str))
        command = [ROOT / "benchmarks/peer.py", "evaluate", "request.json", "reply.json"]
        # The data are constants of its program; folding and caching them is slow.
        flags = {"XLA_FLAGS": "--xla_disable_hlo_passes=constant_folding"}
        flags["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        subprocess.run([sys.executable, *command], cwd=folder, check=True, env=os.environ | flags)
        reply = json.loads((folder / "reply.json").read_text())
        return {name: [row[name] for row in reply] for name in reply[0]}

    return evaluate


@pytest.fixture(scope="session")
def mock():
    """A small catalog of `truncated`, shared by every test that only needs some data."""
    import bhpop

    return bhpop.simulate("truncated", n_events=30, n_samples=500, n_injections=20_000)
