"""What a kill or a crash leaves behind: checkpoints, scratch folders and compiled code."""

import os
import subprocess
import sys
import zlib
from compression import zstd
from contextlib import contextmanager

import numpy as np
import pytest

import bhpop
from bhpop import cli
from bhpop.result import Result
from bhpop.runtime import compilations
from bhpop.runtime.runner import run_catalogs
from bhpop.runtime.storage.checkpoint import open_checkpoint
from bhpop.runtime.storage.output import result_folder
from bhpop.sbi_runs.bank import Bank

DAMAGE = {
    "empty": lambda content: b"",
    "begun": lambda content: content[:3],
    "half": lambda content: content[: len(content) // 2],
    "nearly whole": lambda content: content[:-4],
    "zeros": lambda content: bytes(len(content)),
}


def damage(path, kind):
    path.write_bytes(DAMAGE[kind](path.read_bytes()))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def shard(number):
    return np.full(200, number, [("scores", "f4", 2)])


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_part_counts_as_not_yet_made(kind, tmp_path):
    with open_checkpoint(tmp_path, {"seed": 0}) as checkpoint:
        checkpoint.write("clock.json", {"seconds": 1})
        with checkpoint.writing("checkpoint.npz") as path:
            np.savez(path, weights=np.arange(100))
        for number in range(3):
            Bank(checkpoint).add(number, shard(number))
    parts = ("clock.json", "checkpoint.npz", "shard-1.npy", "settings.json")
    assert all(map(checkpoint.has, parts))
    for name in parts:
        damage(tmp_path / name, kind)
    with (
        pytest.raises(bhpop.BhpopError, match="seed differs"),
        open_checkpoint(tmp_path, {"seed": 1}),
    ):
        pass
    with open_checkpoint(tmp_path, {"seed": 0}) as checkpoint:
        assert not any(map(checkpoint.has, parts[:3])) and Bank(checkpoint).numbers() == [0, 2]
        Bank(checkpoint).repair(shard)
    assert np.array_equal(np.load(tmp_path / "shard-1.npy"), shard(1))
    checkpoint.remove()
    assert not tmp_path.exists()


def test_only_the_damaged_catalogs_are_made_again(tmp_path):
    with open_checkpoint(tmp_path, {}) as checkpoint:
        for number, kind in enumerate([*DAMAGE, None]):
            checkpoint.write(f"catalog-{number}.json", {"square": "kept"})
            if kind:
                damage(tmp_path / f"catalog-{number}.json", kind)
        records = run_catalogs(lambda number: {"square": number**2}, 6, checkpoint, None)
    assert [record["square"] for record in records] == [0, 1, 4, 9, 16, "kept"]


def test_parts_whose_settings_are_lost_are_not_trusted(tmp_path):
    with open_checkpoint(tmp_path, {"seed": 0}) as checkpoint:
        checkpoint.write("catalog-0.json", {})
    (tmp_path / "settings-copy.json").unlink()
    damage(tmp_path / "settings.json", "empty")
    with open_checkpoint(tmp_path, {"seed": 1}) as checkpoint:
        assert not checkpoint.has("catalog-0.json")


@pytest.mark.parametrize("finishes", [True, False])
def test_a_users_files_outlive_the_unfinished_work(finishes, tmp_path, monkeypatch):
    work = tmp_path / "out.unfinished"
    mine = ["notes.txt", ".hidden", "catalog-0.json", "catalog-9.json", "plots/shard-0.npy"]

    class Saved(Result):
        kind, info = "recovery", {}

    def study(**options):
        with open_checkpoint(work, {}) as checkpoint:
            (work / "plots").mkdir()
            for name in mine:
                (work / name).write_text(f"my {name}")
            if not finishes:
                raise bhpop.BhpopError("stopped")
            checkpoint.write("catalog-0.json", {})
        return Saved()

    monkeypatch.setattr(cli.adapters, "recover", study)
    command = f"recover --model truncated --out {tmp_path}/out --no-report --quiet"
    assert cli.main(command.split()) == (0 if finishes else 1)
    left = [path.read_text() for path in work.rglob("*") if path.is_file()]
    assert sorted(left) == sorted(f"my {name}" for name in mine)


def test_a_users_own_settings_file_is_not_taken_for_a_damaged_one(tmp_path):
    (tmp_path / "settings.json").write_text('{"colour": "blue"}')
    with (
        pytest.raises(bhpop.BhpopError, match=r"holds settings.json"),
        open_checkpoint(tmp_path, {}),
    ):
        pass
    assert names(tmp_path) == ["settings.json"]


def save(folder, overwrite=False):
    with result_folder(folder, "test", {}, overwrite) as staged:
        (staged / "numbers.txt").write_text("1")


@contextmanager
def saving_elsewhere(folder):
    """Another process, held while it writes its output."""
    code = (
        "import sys, pathlib; from bhpop.runtime.storage.output import result_folder\n"
        "with result_folder(pathlib.Path(sys.argv[1]), 'test', {}, False) as staged:\n"
        "    (staged / 'numbers.txt').write_text('2'); print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, folder], **pipes) as process:
        process.stdout.readline()
        yield process


def test_a_killed_runs_scratch_is_cleared_and_a_live_ones_is_not(tmp_path):
    with saving_elsewhere(tmp_path / "live"):
        with saving_elsewhere(tmp_path / "killed") as killed:
            killed.kill()
        assert len(list(tmp_path.glob(".*.partial-*/"))) == 2
        save(tmp_path / "later")
        assert not list(tmp_path.glob(".killed*"))
    assert names(tmp_path) == ["later", "live"]
    assert (tmp_path / "live/numbers.txt").read_text() == "2"


def test_only_bhpops_own_scratch_is_cleared(tmp_path):
    kept = [".notes.partial-draft/chapter", ".far.partial-0000abcd-1/new"]
    for name in (*kept, ".out.partial-x7_kq2ab/new", ".old.partial-0000abcd-2/new"):
        (tmp_path / name).mkdir(parents=True)
    os.utime(tmp_path / ".old.partial-0000abcd-2", (0, 0))
    save(tmp_path / "out")
    assert names(tmp_path) == sorted(["out", *(name.partition("/")[0] for name in kept)])


def test_a_kill_while_overwriting_loses_no_result(tmp_path):
    save(tmp_path / "out")
    (tmp_path / ".out.partial-x7_kq2ab/new").mkdir(parents=True)
    (tmp_path / "out").rename(tmp_path / ".out.partial-x7_kq2ab/replaced")
    with pytest.raises(bhpop.BhpopError, match="--overwrite"):
        save(tmp_path / "out")
    assert names(tmp_path) == ["out"] and (tmp_path / "out/numbers.txt").exists()


def test_damaged_compilations_are_replaced_without_a_word(tmp_path):
    code = (
        "import jax; from bhpop.runtime.compilations import keep_compilations\n"
        "keep_compilations(); jax.config.update('jax_persistent_cache_min_compile_time_secs', 0)\n"
        "print([float(jax.jit(lambda x: x**n)(2.0)) for n in (2, 3, 4)])"
    )

    def run():
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
        assert (done.stdout.strip(), done.stderr) == (b"[4.0, 8.0, 16.0]", b"")

    run()
    empty, changed, whole = sorted(tmp_path.glob("*-cache"))
    damage(empty, "empty")
    changed.write_bytes(zstd.compress(b"no executable"))
    written = whole.stat().st_mtime_ns
    run()
    assert all(len(zstd.decompress(path.read_bytes())) > 100 for path in (empty, changed))
    assert whole.stat().st_mtime_ns == written


def entry(folder, number, content):
    path = folder / f"jit_f-{number:064x}-cache"
    path.write_bytes(content)
    os.utime(path, (number, number))
    return path


@pytest.mark.parametrize("kind", DAMAGE)
def test_entries_never_seen_before_are_checked(kind, tmp_path):
    content = np.random.default_rng(0).bytes(1000)
    whole = [entry(tmp_path, n, pack.compress(content)) for n, pack in enumerate((zstd, zlib))]
    damage(entry(tmp_path, 2, zstd.compress(content)), kind)
    (tmp_path / compilations.CHECKED).write_text('{"jit')
    compilations.tidy(tmp_path, bounded=False)
    assert sorted(tmp_path.glob("*-cache")) == whole


@pytest.mark.parametrize(("bound", "value"), [("MAX_BYTES", 3500), ("MAX_ENTRIES", 3)])
def test_the_least_recently_used_compilations_make_room(bound, value, tmp_path, monkeypatch):
    monkeypatch.setattr(compilations, bound, value)
    content = zstd.compress(np.random.default_rng(0).bytes(1000))
    paths = [entry(tmp_path, number, content) for number in range(6)]
    os.utime(paths[0], (99, 0))
    (tmp_path / "released").mkdir()
    (tmp_path / "my-cache").write_bytes(bytes(5000))
    compilations.tidy(tmp_path, bounded=True)
    assert sorted(tmp_path.glob("jit*")) == [paths[0], *paths[-2:]]
    assert (tmp_path / "released").exists() and (tmp_path / "my-cache").exists()
