"""Errors that a user can act on. The command line prints each as one line."""

import difflib
from collections.abc import Iterable
from typing import Any


class BhpopError(Exception):
    """Base of every error that bhpop raises on purpose."""


class InputError(BhpopError):
    """A file, name or setting cannot be used."""


class ModelError(BhpopError):
    """A model is ill defined, or cannot be used with these data."""


class DownloadError(BhpopError):
    """An archive did not give a whole file."""


class FitError(BhpopError):
    """A fit cannot be trusted."""


class ConvergenceError(FitError):
    """A sampler could not follow the posterior."""


class MonteCarloError(FitError):
    """A fit is dominated by the Monte Carlo error of its samples or injections."""

    # The fit's draws, as its priors' unit normals, if it got so far.
    latent: Any = None
    # Whether the events' samples would be precise enough by themselves.
    injections_alone = False


class SpikeError(MonteCarloError):
    """With no variance cut, a sampler has begun to climb a spike of noise."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest ones."""
    names = list(known)
    near = difflib.get_close_matches(name, names, n=3)
    if near:
        return InputError(f"unknown {kind} {name!r}; did you mean {' or '.join(near)}?")
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return InputError(f"unknown {kind} {name!r}; choose from {shown}")


def require_count(name: str, value: int, lowest: int, highest: int) -> None:
    """Refuse all but a whole number from `lowest` to `highest`."""
    if not _is_number(value) or not lowest <= value <= highest or value != int(value):
        raise InputError(
            f"{name} must be a whole number from {lowest:,} to {highest:,}, not {_shown(value)}"
        )


def require_positive(name: str, value: float) -> None:
    """Refuse all but a finite, positive number."""
    if not _is_number(value) or not 0 < value < float("inf"):
        raise InputError(f"{name} must be a positive number, not {_shown(value)}")


def _is_number(value: object) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, str)


def _shown(value: object) -> str:
    return f"the text {value!r}" if isinstance(value, str) else str(value)
