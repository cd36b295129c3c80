from lab import files


def fill(folder, content):
    (folder / "inner").mkdir(parents=True)
    (folder / "inner" / "data").write_bytes(content)
    assert not files.intact(folder)
    files.seal(folder)


def test_a_sealed_folder_notices_any_change(tmp_path):
    folder = tmp_path / "sealed"
    fill(folder, b"abc")
    assert files.intact(folder)
    (folder / "inner" / "data").write_bytes(b"abd")
    assert not files.intact(folder)
    (folder / "inner" / "data").unlink()
    assert not files.intact(folder)


def test_the_same_content_is_not_written_again(tmp_path):
    path = tmp_path / "forecast.json"
    files.write_json(path, [1])
    before = path.stat()
    files.write_json(path, [1])
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_record_with_any_bit_changed_is_the_same_or_absent(tmp_path):
    files.write_record(path := tmp_path / "result.json", value := {"loss": 3.25, "status": "ok"})
    stored = path.read_bytes()
    assert files.read_record(path) == value
    for place in range(len(stored)):
        for bit in range(8):
            path.write_bytes(
                stored[:place] + bytes([stored[place] ^ 1 << bit]) + stored[place + 1 :]
            )
            assert files.read_record(path) in (None, value)
