"""Running the Python files that a user names on the command line."""

import hashlib
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from bhpop.runtime.errors import BhpopError, InputError, ModelError
from bhpop.runtime.storage.formats import provenance, reading


def module_names(package: ModuleType) -> list[str]:
    """Those inside a package, so that a new file needs no registering."""
    return sorted(found.name for found in pkgutil.iter_modules(package.__path__))


def split_reference(text: str) -> tuple[Path, str] | None:
    """The file and the name in "file.py:name" or "file.py"; None for any other text."""
    file, is_python, name = text.rpartition(".py")
    return (Path(file + is_python), name[1:]) if is_python and name[:1] in ("", ":") else None


def run_file(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """The names that the file defines, and its provenance."""
    with reading(path, "a Python file"):
        origin = provenance(path)
    # A private module name, so that the file may be called anything.
    module_name = "bhpop_user_file_" + hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise _located(error, str(spec.origin), str(path)) from error
    return vars(module), origin


def _located(error: Exception, file: str, shown: str) -> ModelError:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    place = f"{shown}, line {frames[-1].lineno}" if frames else shown
    kind = "" if isinstance(error, BhpopError) else f"{type(error).__name__}: "
    return ModelError(f"{place}: {kind}{error}")


def call_user(function: Callable[..., Any], *arguments: Any) -> Any:
    """Whatever the function raises becomes an error that names its file and line."""
    try:
        return function(*arguments)
    except BhpopError:
        raise
    except Exception as error:
        inner = traceback.extract_tb(error.__traceback__)[1:]
        file = inner[0].filename if inner else getattr(function, "__name__", repr(function))
        raise _located(error, file, Path(file).name) from error


def load_function(
    choice: Callable[..., Any] | str | Path, default: str
) -> tuple[Callable[..., Any], str]:
    """A function as given or from "file.py:name", and text that identifies it."""
    if callable(choice):
        return choice, getattr(choice, "__qualname__", type(choice).__name__)
    if not (reference := split_reference(str(choice))):
        raise InputError(f"{choice}: give the {default} as FILE.py or FILE.py:NAME")
    (names, origin), name = run_file(reference[0]), reference[1] or default
    if not callable(names.get(name)):
        raise InputError(f"{reference[0]}: defines no function called {name!r}")
    return names[name], f"{name} in a file with SHA-256 {origin['sha256']}"
