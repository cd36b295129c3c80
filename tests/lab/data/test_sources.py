import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.data import sources
from lab.data.pieces import PIECE_CHARS, cut
from lab.errors import InputError
from tests.support import read_documents as read


@given(st.lists(st.tuples(st.sampled_from(["a", " ", "\n", "é", "ab c"]), st.integers(1, 3000))))
def test_pieces_are_short_and_join_up_to_the_document(runs):
    blocks = ["x", *(text * count for text, count in runs)]
    pieces = list(cut(blocks))
    assert "".join(piece.text for piece in pieces) == "".join(blocks)
    assert max(len(piece.text) for piece in pieces) <= PIECE_CHARS
    assert [piece.ends_document for piece in pieces] == [False] * (len(pieces) - 1) + [True]
    assert pieces == list(cut(["".join(blocks)]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", b'{"text": "one"}\n{"text": "two", "id": 2}\n'),
        ("A.JSONL", b'\xef\xbb\xbf{"Text": "one"}\r\n\r\n{"Text": "two"}'),
        ("a.ndjson", b'{"text": "one"}\n{"text": ""}\n{"text": "two"}\n\n'),
        ("a.json.gz", gzip.compress(b'{"text": "one"}\n{"text": "two"}\n', mtime=0)),
    ],
    ids=["plain", "windows", "gaps", "gzip"],
)
def test_json_lines_read_alike_however_they_were_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == read(tmp_path) == ["one", "two"]


def test_another_field_can_hold_the_text(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"body": "one", "text": "no"}))
    assert read(tmp_path, text_field="body") == ["one"]


def test_a_folder_gives_each_visible_text_file_once_in_order(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "c.py").write_text("third")
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(b"second"))
    (tmp_path / "a.txt").write_text("first")
    (tmp_path / "link.txt").symlink_to(tmp_path / "a.txt")
    (tmp_path / ".secret").write_text("hidden")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\0\0")
    (tmp_path / "z.json").write_text('{\n "plain": 1\n}')
    assert read(tmp_path) == ["first", "second", "third", '{\n "plain": 1\n}']
    assert read(tmp_path / "**" / "c.py") == ["third"]
    assert "third" not in read(tmp_path, exclude=tmp_path / "sub")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", b"ab\0cd", "a.bin: this is binary"),
        ("a.txt", "café".encode("utf-16"), "not UTF-8"),
        ("a.txt.gz", gzip.compress(b"abc" * 99, mtime=0)[:-9], "cut short"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b\n', "a.jsonl, line 3: not valid JSON"),
        ("a.jsonl", b'{"body": "a"}\n', r'line 1: no "text" field \(fields: body\)'),
        ("a.jsonl", b'{"text": 5}\n', "must be a string"),
        ("a.jsonl", b'["a"]\n', "not a JSON object"),
    ],
    ids=["binary", "utf-16", "gzip", "json", "field", "number", "array"],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_the_built_in_text_has_every_address():
    assert len(sources.find(sources.BUILT_IN).shards) == 249


def test_half_of_a_surrogate_pair_becomes_a_question_mark(tmp_path):
    (tmp_path / "a.jsonl").write_text(r'{"text": "a\uD83D b\ud83d\ude00"}')
    assert read(tmp_path) == ["a? b😀"]
