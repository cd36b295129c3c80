"""Streams the documents of one file: text or JSON Lines, compressed or not, or Parquet."""

import gzip
import io
import json
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow
import pyarrow.parquet

from lab.data.pieces import Piece, cut
from lab.errors import InputError

READ_CHARS = 1 << 20
MAX_LINE_CHARS = 1 << 28  # A line of JSON is held in memory whole.
PARQUET_ROWS = 64
COMPRESSED = (".gz", ".zst", ".zstd")


class NotTextError(InputError):
    """A file that is binary, or text in an encoding other than UTF-8."""


def read(path: Path, field: str, named: bool) -> Iterator[Piece]:
    """The pieces of a file. Raises `NotTextError` only before the first of them."""
    name = Path(path.name.lower())
    suffix = (name.with_suffix("") if name.suffix in COMPRESSED else name).suffix
    # C4 and others ship JSON Lines as .json, while a folder of code has plain JSON in it.
    lines = suffix == ".json" and (named or _starts_with_a_record(path, field))
    if suffix == ".parquet":
        documents = _rows(path, field)
    elif lines or suffix in (".jsonl", ".ndjson"):
        documents = _records(path, field)
    else:
        return cut(_blocks(path))
    return (piece for document in documents for piece in cut([document]))


def choose_field(field: str, names: Collection[str]) -> str:
    """The name that `field` means, in whatever letter case."""
    matches = [field] if field in names else [n for n in names if n.lower() == field.lower()]
    if len(matches) != 1:
        found = ", ".join(list(names)[:10]) or "none"
        raise ValueError(f'no "{field}" field (fields: {found}). Name one with data.text_field.')
    return matches[0]


@contextmanager
def _open(path: Path) -> Iterator[TextIO]:
    suffix = path.suffix.lower()
    with path.open("rb") as raw:
        try:
            stream = gzip.open(raw) if suffix == ".gz" else raw  # noqa: SIM115
            if suffix in (".zst", ".zstd"):
                stream = pyarrow.CompressedInputStream(raw, "zstd")
            yield io.TextIOWrapper(stream, "utf-8-sig")
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: this file is damaged or cut short ({error}).") from error


def _not_text(path: Path) -> str:
    return f"{path}: this is binary, or text that is not UTF-8. Save it as UTF-8."


def _blocks(path: Path) -> Iterator[str]:
    fault: type[InputError] = NotTextError
    with _open(path) as file:
        try:
            while block := file.read(READ_CHARS):
                if "\0" in block:
                    raise UnicodeError
                yield block
                fault = InputError  # Some of it is in use, so it can no longer be skipped.
        except UnicodeError:
            ids = " For token ids, write tokens:PATH." if path.suffix in (".bin", ".npy") else ""
            raise fault(_not_text(path) + ids) from None


def _records(path: Path, field: str) -> Iterator[str]:
    number = 0
    with _open(path) as file:
        try:
            while line := file.readline(MAX_LINE_CHARS):
                number += 1
                if "\0" in line:
                    raise UnicodeError
                if not line.isspace():
                    yield _text_of(line, field)
        except UnicodeError:
            raise InputError(_not_text(path)) from None
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from error


def _text_of(line: str, field: str) -> str:
    if len(line) == MAX_LINE_CHARS:
        raise ValueError(f"longer than {MAX_LINE_CHARS:,} characters. Split this document.")
    example = f'Each line must be one object, such as {{"{field}": "..."}}.'
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not valid JSON. {example}") from error
    if not isinstance(record, dict):
        raise ValueError(f"not a JSON object. {example}")
    key = choose_field(field, record)
    if not isinstance(text := record[key], str):
        raise ValueError(f'"{key}" is {json.dumps(text)[:40]}, but must be a string.')
    # JSON can spell half of a surrogate pair, which UTF-8 cannot hold.
    return text if text.isascii() else text.encode(errors="replace").decode()


def _starts_with_a_record(path: Path, field: str) -> bool:
    try:
        return next(_records(path, field), None) is not None
    except InputError:
        return False


def _rows(path: Path, field: str) -> Iterator[str]:
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            column = choose_field(field, file.schema_arrow.names)
            kind = file.schema_arrow.field(column).type
            if "string" not in str(kind) or pyarrow.types.is_nested(kind):
                raise ValueError(f'"{column}" holds {kind}, but must hold strings.')
            for batch in file.iter_batches(PARQUET_ROWS, columns=[column], use_threads=False):
                yield from filter(None, batch.column(0).to_pylist())
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a Parquet file, or a damaged one ({error}).") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
