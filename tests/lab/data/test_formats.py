"""Corpora as they are shipped: Parquet, zstd, token files, and samples of them."""

import struct
from collections import Counter

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from lab.data import sources
from lab.errors import InputError
from tests.support import corpus_of, prose, read_documents, write_records

TEXTS = [prose(3000, seed) + "é" for seed in range(30)]


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def test_parquet_and_zstd_give_the_tokens_of_json_lines(tmp_path):
    plain = write_records(tmp_path / "a.jsonl", TEXTS)
    data = plain.read_bytes()
    (tmp_path / "b.jsonl.zst").write_bytes(zstd(data[:999]) + zstd(data[999:]))  # In two frames.
    table = pyarrow.table({"id": range(31), "Text": [*TEXTS, None]})
    pyarrow.parquet.write_table(table, tmp_path / "c.parquet", row_group_size=7)
    assert read_documents(tmp_path) == 3 * TEXTS
    assert corpus_of(tmp_path / "c.parquet").digest == corpus_of(plain).digest


def test_damaged_or_mislabelled_files_are_named(tmp_path):
    table = pyarrow.table({"id": [1], "body": ["a"]})
    pyarrow.parquet.write_table(table, path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r'a.parquet: no "text" field \(fields: id, body\)'):
        read_documents(path)
    with pytest.raises(InputError, match="must hold strings"):
        read_documents(path, text_field="id")
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"a\.parquet: not a Parquet file"):
        read_documents(path)
    whole = zstd(write_records(tmp_path / "b.jsonl", TEXTS).read_bytes())
    (path := tmp_path / "b.jsonl.zst").write_bytes(whole[:-20])
    with pytest.raises(InputError, match="cut short"):
        read_documents(path)


def test_text_that_turns_binary_far_in_is_an_error_and_not_half_skipped(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"word " * 500_000 + b"\xff")
    with pytest.raises(InputError, match="not UTF-8"):
        read_documents(tmp_path)


def llm_c(ids):
    return struct.pack("<3i", 20240520, 1, len(ids)).ljust(1024, b"\0") + ids.tobytes()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.bin", lambda path, ids: ids.tofile(path)),
        ("a.bin", lambda path, ids: ids.astype("<u4").tofile(path)),
        ("a.bin", lambda path, ids: path.write_bytes(llm_c(ids))),
        ("a.npy", lambda path, ids: np.save(path, ids.astype(np.int64).reshape(-1, 100))),
    ],
    ids=["nanoGPT", "32 bits", "llm.c", "numpy"],
)
def test_token_files_keep_their_ids_and_leak_nothing(tmp_path, corpus, name, write):
    ids = np.array(corpus.train[0].tokens[1:100_001])
    write(tmp_path / name, ids)
    (tmp_path / "notes.txt").write_text("Not tokens.")
    ready = corpus_of(f"tokens:{tmp_path}", tokenizer=corpus.tokenizer)
    (train,), (validation,) = ready.train, ready.validation
    pieces = np.concatenate([train.tokens[1:], validation.tokens[1:]]).reshape(-1, 2000)
    assert sorted(pieces.tolist()) == sorted(ids.reshape(-1, 2000).tolist())
    assert validation.bytes == len(corpus.tokenizer.decode(validation.tokens).encode())


def test_validation_text_is_taken_out_of_token_files_too(tmp_path, corpus):
    ids = corpus.tokenizer.encode(TEXTS[:3])
    np.save(tmp_path / "a.npy", np.concatenate(ids))
    given = write_records(tmp_path / "dev.jsonl", TEXTS[1:2])
    ready = corpus_of(f"tokens:{tmp_path}", validation=given, tokenizer=corpus.tokenizer)
    assert ready.train[0].tokens[1:].tolist() == [*ids[0], *ids[2]]


def test_bad_token_files_are_refused(tmp_path, corpus):
    np.full(5000, 50_000, "<u2").tofile(tmp_path / "large.bin")
    np.save(tmp_path / "pickled.npy", np.array([{}]), allow_pickle=True)
    np.save(tmp_path / "real.npy", np.ones(5000))
    messages = {
        "large.bin": "Name the tokenizer",
        "pickled.npy": "not a file of",
        "real.npy": "whole",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            corpus_of(f"tokens:{tmp_path / name}", tokenizer=corpus.tokenizer)


def test_a_sample_takes_from_large_files_by_their_size(tmp_path):
    for letter, size in {"a": 1, "b": 2, "c": 5}.items():
        (tmp_path / f"{letter}.txt").write_text(letter * size * 1_000_000)
    taken = Counter("".join(piece.text for piece in sources.find(str(tmp_path)).pieces(800_000)))
    assert taken == pytest.approx({"a": 100_000, "b": 200_000, "c": 500_000}, rel=0.03)


def test_a_sample_takes_small_files_whole_and_favours_no_size(tmp_path):
    for n in range(2000):
        (tmp_path / f"{n}.txt").write_text("a" * 100 if n % 2 else "b" * 900)
    taken = Counter(piece.text for piece in sources.find(str(tmp_path)).pieces(200_000))
    assert taken == pytest.approx({"a" * 100: 200, "b" * 900: 200}, rel=0.2)
