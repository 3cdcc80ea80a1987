"""The observing runs that a user states for injections, checked against what their files tell."""

import json
from collections.abc import Iterable
from dataclasses import replace

from bhpop.catalogs.event_lists import RUN_NAMES, RUNS
from bhpop.catalogs.injections import Injections
from bhpop.runtime.errors import InputError, unknown

# The entry of `origin` that keeps the statement.
STATED_RUNS = "stated_runs"


def run_names(runs: str | Iterable[str]) -> list[str]:
    """Runs as they are typed, in order of date: "o3" is O3a and O3b."""
    text, named = runs if isinstance(runs, str) else " ".join(map(str, runs)), set()
    for word in text.replace(",", " ").replace("+", " ").split():
        if not (parts := {run for run in RUN_NAMES if word.capitalize() in (run, run[:2])}):
            raise unknown("observing run", word, sorted({*RUN_NAMES, "O3", "O4"}))
        named |= parts
    return sorted(named)


def with_stated_runs(injections: Injections, runs: str | Iterable[str]) -> Injections:
    """`runs` are those of all the injections' files together."""
    if not (stated := run_names(runs)):
        return injections
    origin, text = injections.origin, " ".join(stated)
    parts = json.loads(origin["parts"]) if "parts" in origin else [origin]
    told = {run for part in parts for run in part.get(RUNS, "").split()}
    silent = sum(RUNS not in part for part in parts)
    others = set(stated) - told
    # Files are of separate runs, so each that tells none needs one that is left.
    if told - set(stated) or len(others) < silent or (others and not silent):
        facts = [
            f"{part.get('path', 'a dict')} is of {part[RUNS]}" for part in parts if RUNS in part
        ]
        facts += [f"{silent} of the files must be of further runs, one or more each"] * bool(silent)
        raise InputError(
            f"{injections.place}: the runs were stated as {text}, but {', and '.join(facts)}; "
            "state the runs of all the files together, or use other injections"
        )
    return replace(injections, origin={**origin, RUNS: text, STATED_RUNS: text})
