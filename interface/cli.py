"""The `bhpop` command: it guards the output folder, saves the result, and reports errors."""

import atexit
import gc
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from bhpop.arguments import build_parser
from bhpop.commands import SAVING, list_models, work_folder
from bhpop.runtime.errors import BhpopError, InputError
from bhpop.runtime.journal import Journal
from bhpop.runtime.output import check_destination
from bhpop.runtime.progress import show_progress
from bhpop.runtime.scratch import clear_abandoned


def _input_paths(options: Namespace) -> list[Path]:
    """Every file or folder that the command may read."""
    return [
        Path(entry)
        for name, value in vars(options).items()
        for entry in (value if isinstance(value, list) else [value])
        if name != "out" and (isinstance(entry, Path) or (entry and name in ("detector", "like")))
        if Path(entry).exists()
    ]


def _run(options: Namespace) -> None:
    if options.command == "models":
        return list_models(options)
    show_progress(not options.quiet)
    kind, command = SAVING[options.command]
    options.out = options.out or Path(options.catalog)
    clear_abandoned(options.out.resolve().parent)
    check_destination(options.out, kind, options.overwrite, _input_paths(options))
    result = command(options)
    pdf = {"pdf": True} if options.pdf else {}
    result.save(options.out, report=not options.no_report, overwrite=options.overwrite, **pdf)
    if "scheduler" in options:
        Journal(work_folder(options)).remove()
    if not options.quiet:
        print(result)
        print(f"Wrote {options.out if options.no_report else options.out / 'report.html'}")


def _skip_last_collection() -> None:
    # triton, which torch's optimisers import, reports its uncollected objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    # A batch system's request to stop then cleans up like Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Importing and tracing make millions of lasting objects, which the collector would rescan
    # throughout, and again at exit.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    options = Namespace()
    try:
        _run(options := build_parser().parse_args(arguments))
    except (BhpopError, OSError, MemoryError) as error:
        print("bhpop: error:", *(str(error) or "out of memory").split(), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        advice = "; the same command resumes" if "scheduler" in options else ""
        print(f"bhpop: interrupted{advice}", file=sys.stderr)
        return 130
    return 0
