"""Two real processes on loopback, in a network namespace that has nothing else."""

import os
import signal
import subprocess

import pandas as pd
import pytest

from lab.infer import load_model

pytestmark = pytest.mark.external

ADDRESS = "127.0.0.1:8476"
SETTINGS = ["ladder.tokens=[5200, 20500]", "train.save_every=0", "train.precision=float32"]
SETTINGS += ["ladder.held_out=[{width=16,depth=1,tokens=5200}]"]
PAUSE = """
import pathlib, time

def pause(record):
    if record["step"] == 96:
        pathlib.Path(__file__).with_name("paused").touch()
        time.sleep(2)
"""


@pytest.fixture
def namespace():
    """The words that put a command in it. Gloo binds to the address of the host's name."""
    script = "ip link set lo up && hostname localhost && echo ready && exec cat"
    command = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield [
            "nsenter",
            f"--target={holder.pid}",
            "--user",
            "--net",
            "--uts",
            "--preserve-credentials",
        ]


@pytest.fixture(scope="module")
def alone(start, spec, tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    process = start("sweep", spec, *(f"--set={s}" for s in SETTINGS), "--out", out)
    assert process.wait(200) == 0
    return list(pd.read_csv(out / "runs.csv")["loss"])


@pytest.fixture
def pair(start, spec, namespace, tmp_path):
    """The hosts share only the folder of checkpoints, as those of a TPU pod share a bucket."""
    (tmp_path / "pause.py").write_text(PAUSE)
    started = []

    def host(index, *settings, launcher=None):
        settings = [*SETTINGS, f"train.checkpoints={tmp_path}/arrays", *settings]
        words = ["sweep", spec, *(f"--set={s}" for s in settings), "--coordinator", ADDRESS]
        words += ["--out", tmp_path / f"out{index}", "--callback", f"{tmp_path}/pause.py:pause"]
        words += [] if launcher else ["--hosts", 2, "--host-index", index]
        given = dict(zip(launcher, ["2", str(index)], strict=True)) if launcher else {}
        started.append(start(*words, prefix=namespace, env=os.environ | given))
        return started[-1]

    yield lambda *settings, **options: [host(n, *settings, **options) for n in range(2)]
    for process in started:
        process.kill()
        process.communicate()


def ends(processes):
    outputs = [process.communicate(timeout=150) for process in processes]
    return [process.returncode for process in processes], outputs


def signal_part_way(process, number, tmp_path):
    while not (tmp_path / "paused").exists():
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.05)
    process.send_signal(number)


def assert_finishes_as_one_process(processes, alone, tmp_path):
    statuses, outputs = ends(processes)
    assert statuses == [0, 0], outputs
    runs = pd.read_csv(tmp_path / "out0" / "runs.csv")
    assert list(runs["loss"]) == pytest.approx(alone, abs=1e-4)
    assert not (tmp_path / "out1").exists()
    assert ["Report:" in stdout for stdout, _ in outputs] == [True, False]
    return runs


def test_two_hosts_give_the_result_of_one(pair, alone, tmp_path):
    hosts = pair("mesh={data=2,fsdp=2}", launcher=["SLURM_STEP_NUM_TASKS", "SLURM_PROCID"])
    runs = assert_finishes_as_one_process(hosts, alone, tmp_path)
    assert set(runs["layout"]) == {"2×2×1"}
    assert load_model(runs["checkpoint"].iloc[-1]).config.width == 16


@pytest.mark.parametrize("victim", [0, 1])
def test_a_survivor_exits_and_another_layout_finishes(pair, alone, tmp_path, victim):
    hosts = pair("mesh.fsdp=2")
    signal_part_way(hosts[victim], signal.SIGKILL, tmp_path)
    statuses, _ = ends(hosts)
    assert 0 not in statuses
    assert len(pd.read_csv(tmp_path / "out0" / "runs.csv")) == 1
    again = pair("mesh.tensor=2") if victim else pair()
    assert_finishes_as_one_process(again, alone, tmp_path)


def test_a_signal_to_one_host_saves_and_stops_both(pair, tmp_path):
    hosts = pair(
        "mesh.data=2",
        "train.save_every=1000",
        launcher=["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"],
    )
    signal_part_way(hosts[1], signal.SIGTERM, tmp_path)
    statuses, outputs = ends(hosts)
    assert statuses == [130, 130], outputs
    # At the end of that dispatch, or of the next. No fork is there.
    assert {path.parent.name for path in tmp_path.glob("arrays/*/trunk/*/checksums.json")} & {
        "96",
        "112",
    }
