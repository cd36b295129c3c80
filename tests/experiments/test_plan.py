import re

import pytest

from experiments.plan import make_plan
from experiments.spec import load_spec
from lab import files
from tests.support import prose


def test_the_quick_start_is_a_real_ladder_that_sees_no_text_twice(tmp_path):
    points = make_plan(load_spec(), tmp_path).points
    ladder = [point for point in points if point.role == "ladder"]
    sizes = {point.params for point in ladder}
    assert len(sizes) >= 5
    assert len(ladder) >= 20
    assert max(sizes) >= 10 * min(sizes)
    assert max(point.flops for point in points) >= 3 * max(point.flops for point in ladder)
    assert max(point.passes for point in points) <= 1


def test_a_dry_run_prints_the_plan_and_writes_nothing(scalelab, spec, tmp_path):
    result = scalelab("sweep", spec, "--dry-run", "--set", "ladder.tokens=1M")
    [row] = [
        line.split() for line in result.stdout.splitlines() if "8x1" in line and "ladder" in line
    ]
    assert row[:6] == ["8x1", "ladder", "3,200", "999,936", "1.92e10", "7,812"]
    assert f"repeat it, in up to {row[6]} passes" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_few_steps_get_a_warning(scalelab, spec):
    assert "under 100 steps (as few as 40)" in scalelab("sweep", spec, "--dry-run").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--data", "missing.txt"], "missing.txt: no such file"),
        (["--data", "empty.txt"], "empty.txt: empty"),
        (["--data", "photo.png"], "photo.png: this is binary"),
        (["--data", "broken.jsonl"], "broken.jsonl, line 2: not valid JSON"),
        (["--set", "train.sed=1"], "--set: unknown key train.sed. Did you mean seed?"),
        (["--set", "train.seed"], "write KEY=VALUE"),
        (["--set", "ladder.tokens=1280"], "are 10 steps"),
        (["--set", "ladder.held_out=[{width=8,depth=1}]"], "so it is not held out"),
        (["--set", "ladder.rungs=[{width=8,heads=3}]"], "3 heads"),
        (["--set", "ladder.rungs=[{width=8,kv_heads=3}]"], "3 kv_heads"),
        (["--set", "ladder.params=[50000,50001]"], "is there twice"),
        (["--set", "ladder.params=70B", "--dry-run"], "does not fit in memory"),
        (["--set", "ladder={flops=1e7}"], "too small for 5 sizes"),
        (["--set", "data.tokenizer=missing.model"], "no such file"),
        (["--set", "data.tokenizer=photo.png"], "not a SentencePiece or Hugging Face tokenizer"),
        (["--data", "tokens:photo.png"], "name the tokenizer"),
        (["--machine", "8xz80"], "write it as 8xh100"),
        (["--coordinator", "127.0.0.1:1"], "needs --hosts"),
        (["--set", "mesh.data=3"], "cannot be split"),
        (["--callback", "log"], "give a file and a function"),
        (["--callback", "missing.py:log"], "missing.py: no such file"),
        (["--out", "empty.txt"], "this is a file"),
        (["--out", "empty.txt", "--dry-run"], "this is a file"),
        (["--out", "."], "has its own runs.csv"),
    ],
)
def test_bad_input_ends_with_status_2_before_any_work(scalelab, spec, tmp_path, words, message):
    inputs = {
        "empty.txt": b" \n",
        "photo.png": b"\x89PNG\0",
        "broken.jsonl": b'{"text": "a"}\n{"text": \n',
        "runs.csv": b"someone's own",
    }
    for name, content in inputs.items():
        (tmp_path / name).write_bytes(content)
    result = scalelab("sweep", spec, *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == inputs


def test_a_plan_for_another_machine_has_memory_disk_and_time(scalelab, spec, tmp_path):
    settings = ["ladder.params=7B", "ladder.tokens=140B", "train.batch_size=4096"]
    result = scalelab("sweep", spec, "--machine", "64xh100", *(f"--set={s}" for s in settings))
    assert "On 64 × h100 on 8 hosts" in result.stdout
    assert re.search(r"8×8×1 .* GB .* GB ", result.stdout)
    assert re.search(r"Time: about .*days.\nDisk: .* GB", result.stdout)
    assert list(tmp_path.iterdir()) == []


def test_a_sweep_that_the_disk_cannot_hold_is_refused(scalelab, spec, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "free_bytes", lambda folder: 1000)
    for words in ([], ["--dry-run"]):
        result = scalelab("sweep", spec, *words)
        assert result.exit_code == 2
        assert "the disk is too full" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_large_sweep_does_not_start_on_the_built_in_text(scalelab):
    result = scalelab("sweep", "--set", "ladder.tokens=1B")
    assert result.exit_code == 2
    assert "Give text with --data" in result.stderr


def test_prepare_needs_no_jax_and_leaves_the_sweep_nothing_to_tokenize(
    start, scalelab, spec, tmp_path
):
    (text := tmp_path / "new.txt").write_text(prose(50_000, 5))
    stdout, stderr = start("prepare", spec, "--data", text, without=["jax"]).communicate()
    assert "Tokenizing" in stderr
    result = scalelab("sweep", spec, "--data", text, "--dry-run")
    assert result.stdout.startswith(stdout)
    assert "Tokenizing" not in result.stderr
