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
