"""Files that are whole or absent, whenever the process dies or the disk fills."""

import errno
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

CHECKSUMS = "checksums.json"


def cache_folder() -> Path:
    """Where tokens and compiled programs are kept. It can be deleted between runs."""
    return Path(os.environ.get("SCALELAB_CACHE") or platformdirs.user_cache_dir("scalelab"))


def digest(value: Any) -> str:
    """A short, stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace a file in one step, and leave it alone if it already has this content."""
    data = content.encode() if isinstance(content, str) else content
    if path.is_file() and path.read_bytes() == data:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_room(folder: Path, size: int) -> None:
    """Fail as a write of `size` bytes would, if the disk or a limit forbids it."""
    if shutil.disk_usage(folder).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """The file's value, or None if it is missing or no longer JSON."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


@contextmanager
def sealed(folder: Path) -> Iterator[Path]:
    """Fill a scratch folder, which then gets checksums and takes the place of `folder`.

    The caller holds a lock: a scratch folder that is already there belongs to a dead process.
    """
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        files = (path for path in sorted(partial.rglob("*")) if path.is_file())
        checksums = {path.relative_to(partial).as_posix(): file_digest(path) for path in files}
        write_json(partial / CHECKSUMS, checksums)
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def intact(folder: Path) -> bool:
    """Whether every file of a sealed folder is still as it was written."""
    checksums = read_json(folder / CHECKSUMS)
    return isinstance(checksums, dict) and all(
        (folder / name).is_file() and file_digest(folder / name) == checksum
        for name, checksum in checksums.items()
    )


def discard(folder: Path) -> None:
    """Delete a sealed folder, so that an interruption leaves no half of it under its name."""
    if folder.exists():
        doomed = folder.with_name(".discarded")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(folder.rename(doomed))
