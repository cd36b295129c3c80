"""Files that are whole or absent, whenever the process dies or the disk fills."""

import errno
import hashlib
import json
import math
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from etils import epath

from lab.errors import InputError

RECORD_FORMAT = 1
CHECKSUMS = "checksums.json"
DIGEST_THREADS = 16

AnyPath: TypeAlias = Path | epath.Path  # The second can be in a bucket.


def cache_folder() -> Path:
    """Where tokens and compiled programs are kept. It can be deleted between runs."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "scalelab")
    return Path(os.environ.get("SCALELAB_CACHE") or usual)


def digest(value: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: AnyPath) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def named(place: AnyPath) -> Iterator[None]:
    """Give an error of the system this place. A write to a full disk comes without one."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(place)
        raise


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace a file in one step, and leave it alone if it already has this content."""
    data = content.encode() if isinstance(content, str) else content
    if path.is_file() and path.read_bytes() == data:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with named(path), partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_url(path: AnyPath | str) -> bool:
    return "://" in str(path)


def typed(name: AnyPath | str) -> Path:
    """A path as a user types it. A ~ that is nobody's home stays, where pathlib would raise."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def absolute(path: AnyPath | str) -> epath.Path:
    """A path as Orbax takes it."""
    return epath.Path(path if is_url(path) else typed(path).absolute())


def free_bytes(folder: AnyPath) -> float:
    """The room for a folder, which need not exist yet."""
    if is_url(folder):
        return math.inf
    local = Path(folder).absolute()
    return shutil.disk_usage(next(path for path in (local, *local.parents) if path.exists())).free


def check_room(folder: AnyPath, size: int) -> None:
    """Fail as a write of `size` bytes would, if the disk or a limit forbids it."""
    if free_bytes(folder) < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    if not is_url(folder):
        with named(folder), tempfile.TemporaryFile(dir=folder) as file:
            file.truncate(size)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: AnyPath) -> Any:
    """The file's value, or None if it is missing or no longer JSON."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def write_record(path: Path, value: Any) -> None:
    """Store finished work with a checksum, since a changed digit would still be JSON."""
    write_json(path, {"format": RECORD_FORMAT, "checksum": digest(value), "value": value})


def read_record(path: Path) -> Any:
    """The stored value, or None if it is missing or damaged, so that it is made again."""
    stored = read_json(path)
    if not isinstance(stored, dict) or stored.get("checksum") != digest(stored.get("value")):
        return None
    return stored["value"]


def refuse_later(stored: Any, known: int, place: AnyPath) -> None:
    """Refuse what says that its format is after the `known` one."""
    found = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(found, int) and found > known:
        raise InputError(f"{place}: written by a later scalelab. Upgrade to open it.")


def seal(folder: AnyPath) -> None:
    """Give a folder its checksums. Until it has them, it counts as absent.

    Nothing is renamed, so this holds in a bucket too. Whoever fills the folder holds a lock.
    """
    names = [path for path in _file_names(folder) if path != CHECKSUMS]
    (folder / CHECKSUMS).write_text(json.dumps(_digests(folder, names), indent=2))


def is_sealed(folder: AnyPath) -> bool:
    return (folder / CHECKSUMS).exists()


def intact(folder: AnyPath) -> bool:
    """Whether every file of a sealed folder is still as it was written."""
    checksums = read_json(folder / CHECKSUMS)
    try:
        return isinstance(checksums, dict) and _digests(folder, list(checksums)) == checksums
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return False  # The list of names can be what is damaged.


def discard(folder: AnyPath) -> None:
    """Delete a folder, and its seal first, so that an interruption leaves nothing that counts."""
    (folder / CHECKSUMS).unlink(missing_ok=True)
    epath.Path(folder).rmtree(missing_ok=True)


def _file_names(folder: AnyPath) -> Iterator[str]:
    for path in sorted(folder.iterdir(), key=str):
        if path.is_dir():
            yield from (f"{path.name}/{name}" for name in _file_names(path))
        else:
            yield path.name


def _digests(folder: AnyPath, names: list[str]) -> dict[str, str]:
    with ThreadPoolExecutor(DIGEST_THREADS) as threads:
        return dict(zip(names, threads.map(file_digest, (folder / n for n in names)), strict=True))
