"""The `bhpop` command: it guards the output folder, saves the result, and reports errors."""

import atexit
import gc
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import bhpop
from bhpop.cli import adapters
from bhpop.cli.declarations import Option, declared
from bhpop.cli.parser import COMMANDS, build_parser, flag, is_built
from bhpop.runtime.errors import BhpopError, InputError
from bhpop.runtime.progress import show_progress
from bhpop.runtime.storage.checkpoint import Checkpoint
from bhpop.runtime.storage.output import check_destination
from bhpop.runtime.storage.scratch import clear_abandoned

type Given = dict[str, Any]


def _argument(option: Option, typed: Any) -> Any:
    """From what argparse collected."""
    if "Sequence[int]" in option.annotation:
        return [size for sizes in typed for size in sizes]
    if isinstance(typed, list) and isinstance(typed[0], tuple):
        names = [name for name, _ in typed]
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"{name} is given twice")
        return dict(typed)
    return Path(typed) if option.annotation.startswith("Path") and isinstance(typed, str) else typed


def call(name: str, given: Given) -> Any:
    """The command or adapter of that name, with each object that it takes built first."""
    keywords, variadic = {}, []
    for option in declared(name)[1]:
        if is_built(option):
            keywords[option.name] = _built(option.name, given)
        elif option.variadic:
            variadic = given[option.name]
        elif option.name in given:
            keywords[option.name] = _argument(option, given[option.name])
    if spinning := keywords.get("spin_events"):
        keywords["spin_events"] = call("events", given | {"events": spinning})
    return (getattr(adapters, name, None) or getattr(bhpop, name))(*variadic, **keywords)


def _built(name: str, given: Given) -> Any:
    others = [o.name for o in declared(name)[1] if o.name in given.keys() - {name, "max_far"}]
    if others and name == "model" and given["command"] == "forecast" and "truth" in given:
        raise InputError(f"a fit keeps its own model, so --truth takes no {flag(others[0])}")
    if name in given or name == "network":
        return call(name, given)
    if others:
        raise InputError(f"{flag(others[0])} has no meaning by itself, so it needs {flag(name)}")
    return None


def _input_paths(given: Given) -> Iterator[Path]:
    """Every file or folder that the command may read."""
    names = (
        "events",
        "injections",
        "fit",
        "fits",
        "truth",
        "against",
        "network",
        "networks",
        "detector",
        "like",
    )
    for typed in (given.get(name, []) for name in names):
        yield from filter(Path.exists, map(Path, typed if isinstance(typed, list) else [typed]))


def _run(given: Given) -> None:
    command = given["command"]
    if not (kind := COMMANDS[command][0]):
        return print(call(command, given))
    out = given["out"] = Path(given.get("out") or given.get("name", f"bhpop-{command}"))
    work = given["work_folder"] = out.resolve().with_name(f"{out.resolve().name}.unfinished")
    saving, quiet = call("save", given), given.get("quiet", False)
    show_progress(not quiet)
    clear_abandoned(work.parent)
    check_destination(out, kind, saving["overwrite"], _input_paths(given))
    result = call(command, given)
    result.save(out, **saving)
    if _resumes(given):
        Checkpoint(work).remove()
    if not quiet:
        print(result, f"Wrote {out / 'report.html' if saving['report'] else out}", sep="\n")


def _resumes(given: Given) -> bool:
    return bool(given) and any(o.name == "work_folder" for o in declared(given["command"])[1])


def _skip_last_collection() -> None:
    # triton, which torch's optimisers import, reports its uncollected objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    # A batch system's request to stop then cleans up like Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Importing and tracing make millions of lasting objects, which the collector would rescan
    # throughout, and again at exit.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    given, words = dict[str, Any](), sys.argv[1:] if arguments is None else arguments
    try:
        _run(given := vars(build_parser(*words[:1]).parse_args(words)))
    except (BhpopError, OSError, MemoryError) as error:
        print("bhpop: error:", *(str(error) or "out of memory").split(), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        advice = (
            "; the same command resumes" if _resumes(given) and given["command"] != "fit" else ""
        )
        print(f"bhpop: interrupted{advice}", file=sys.stderr)
        return 130
    return 0
