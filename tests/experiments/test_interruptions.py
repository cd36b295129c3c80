"""Sweeps in processes of their own, which are killed, starved of disk, or run side by side."""

import json
import random
import shutil
import signal
import time
from pathlib import Path

import pandas as pd
import pytest

import lab
from lab import files

pytestmark = pytest.mark.external

# Callbacks, through which a sweep brings trouble on itself at an exact moment.
TROUBLE = """
import json, os, resource, signal, time
from pathlib import Path
from lab import files
from lab.files import seal

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.

def kill(number=signal.SIGKILL):
    os.kill(os.getpid(), number)

def kill_in_the_trunk(record):
    if record["step"] == 32:
        kill()

def kill_in_a_save(record):
    # The trunk's arrays are written, and not yet sealed.
    files.seal = lambda folder: kill() if folder.parent.name == "trunk" else seal(folder)

def kill_in_a_cooldown(record):
    if record["branch"] == "cooldown-20480" and record["step"] == 160:
        kill()

def press_ctrl_c(record):
    if record["step"] == 96:
        kill(signal.SIGINT)
        time.sleep(1)

def fill_the_disk(record):
    if record["step"] == 48:
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

def note(record):
    with Path(__file__).with_name("trained.jsonl").open("a") as file:
        print(json.dumps([record["branch"], record["step"]]), file=file)
    time.sleep(0.2)
"""
SETTINGS = ["--set", "ladder.tokens=[5200, 20500]", "--set", "train.save_every=0"]


def finish(process, status=0):
    stdout, stderr = process.communicate(timeout=200)
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr
    return stdout, stderr


def losses(out):
    """Of every point, and of every record in the logs."""
    logs = sorted(out.glob("units/*/logs/*/log.jsonl"))
    records = [json.loads(line) for path in logs for line in path.read_text().splitlines()]
    return list(pd.read_csv(out / "runs.csv")["loss"]), [(r["step"], r["loss"]) for r in records]


@pytest.fixture(scope="module")
def unbroken(start, spec, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    finish(start("sweep", spec, *SETTINGS, "--out", out))
    return out


@pytest.fixture
def sweep(start, spec, tmp_path):
    (tmp_path / "trouble.py").write_text(TROUBLE)

    def sweep(callback=None):
        hook = ["--callback", f"{tmp_path}/trouble.py:{callback}"] if callback else []
        return start("sweep", spec, *SETTINGS, "--out", tmp_path / "out", *hook)

    return sweep


def test_a_sweep_that_is_stopped_again_and_again_gives_the_same_losses(sweep, unbroken, tmp_path):
    finish(sweep("kill_in_the_trunk"), -signal.SIGKILL)
    finish(sweep("kill_in_a_save"), -signal.SIGKILL)
    assert not all(map(files.is_sealed, tmp_path.glob("out/units/*/trunk/*")))
    assert "The same command goes on" in finish(sweep("press_ctrl_c"), 130)[1]
    finish(sweep("kill_in_a_cooldown"), -signal.SIGKILL)
    assert list(tmp_path.glob("out/**/cooldown/144"))
    finish(sweep())
    assert losses(tmp_path / "out") == losses(unbroken)


def test_a_write_that_fails_is_explained_and_loses_no_point(sweep, unbroken, tmp_path):
    assert "The disk is full" in finish(sweep("fill_the_disk"), 2)[1]
    assert losses(tmp_path / "out")[0] == losses(unbroken)[0][:1]
    assert "Training 1 of 2 points" in finish(sweep())[1]
    assert losses(tmp_path / "out") == losses(unbroken)


def test_a_really_full_disk_is_explained(start, spec, tmp_path):
    mount = f'mount -t tmpfs -o size=350k tmpfs "{tmp_path}" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    _, stderr = finish(start("sweep", spec, *SETTINGS, "--out", tmp_path, prefix=prefix), 2)
    assert "No space left on device. The disk is full" in stderr


def test_two_processes_never_train_the_same_unit(sweep, unbroken, tmp_path):
    (one, notes), (other, more_notes) = map(finish, [sweep("note"), sweep("note")])
    assert one == other
    assert "Waiting for another process" in notes + more_notes
    assert len((tmp_path / "trained.jsonl").read_text().splitlines()) == len(losses(unbroken)[1])
    assert losses(tmp_path / "out") == losses(unbroken)


def test_an_edit_to_the_model_counts_and_a_comment_does_not(start, spec, unbroken, tmp_path):
    shutil.copytree(Path(lab.__file__).parent, tmp_path / "lab")
    source = tmp_path / "lab" / "model" / "transformer.py"

    def plan_after(old, new):
        source.write_text(source.read_text("utf-8").replace(old, new), "utf-8")
        words = ["sweep", spec, *SETTINGS, "--out", unbroken, "--dry-run"]
        return finish(start(*words, cwd=tmp_path))[0]

    assert plan_after("\nclass Block", "\n# A remark.\nclass Block").count("done") == 2
    assert plan_after("nn.relu", "nn.gelu").count("done") == 0


def test_kills_at_random_moments_change_no_loss(start, spec, tmp_path):
    """Each comes soon after the process has written something, so that it lands in real work."""
    chance, out = random.Random(0), tmp_path / "killed"
    words = ["sweep", spec, "--set=train.save_every=0", "--set=ladder.tokens=[40e3, 80e3, 160e3]"]

    def logged():
        return sum(path.stat().st_size for path in out.glob("units/*/logs/*/log.jsonl"))

    for _ in range(5):
        before, process = logged(), start(*words, "--out", out)
        while process.poll() is None and logged() <= before:
            time.sleep(0.01)
        time.sleep(chance.uniform(0, 0.3))
        process.kill()
        finish(process, -signal.SIGKILL)
    finish(start(*words, "--out", out))
    finish(start(*words, "--set=train.save_every=60", "--out", tmp_path / "whole"))
    assert losses(out) == losses(tmp_path / "whole")
