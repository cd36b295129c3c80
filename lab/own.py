"""Functions and classes from a user's own file.

A config holds only a reference, such as `mine.py:swish@<hash of the file>`. So a change to the file
trains afresh, and a checkpoint can never make a file run: only the user's naming it does.
"""

import runpy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lab import files
from lab.errors import InputError

_files: dict[str, dict[str, Any]] = {}  # What each has defined, by its hash.


def run(file: Path | str) -> str:
    """Run a file, once for each content, and return its hash."""
    if not (path := files.typed(file)).is_file():
        raise InputError(f"{file}: no such file.")
    if (digest := files.file_digest(path)[:16]) not in _files:
        with blamed(str(file)):
            _files[digest] = runpy.run_path(str(path))
    return digest


def refer(name: str) -> str:
    """From `FILE:NAME` to its reference."""
    file, _, attribute = name.rpartition(":")
    if not callable(_files[digest := run(file)].get(attribute)):
        raise InputError(f"{file} has no function or class called {attribute}.")
    return f"{Path(file).name}:{attribute}@{digest}"


def is_own(name: str | None) -> bool:
    return ":" in (name or "")


def get(reference: str) -> Any:
    name, _, digest = reference.rpartition("@")
    if digest not in _files:
        raise InputError(
            f"This model needs {name}, and no code is run for a checkpoint. Name that file, as it "
            "was in training, with --code or lab.own.run."
        )
    return _files[digest][name.rpartition(":")[2]]


@contextmanager
def blamed(name: str) -> Iterator[None]:
    """An error in a user's code becomes a message with its place."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        file = Path(name.rpartition(":")[0] or name).name
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {x.lineno}" for x in frames if Path(x.filename).name == file]
        cause = str(error).strip().partition("\n")[0][:300]
        place = name.partition("@")[0] + "".join(lines[-1:])
        raise InputError(f"{place}: {type(error).__name__}: {cause}") from error
