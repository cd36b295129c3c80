import logging
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from experiments.cli import app
from lab.train import machine
from tests.support import VOCAB_SIZE


@pytest.fixture(scope="session")
def spec(text_file):
    """One tiny rung, with budgets of 40 and 80 steps."""
    path = text_file.with_name("tiny.toml")
    path.write_text(f"""
        data = {{ source = "text.txt", vocab_size = {VOCAB_SIZE}, context = 16 }}
        ladder = {{ rungs = [{{ width = 8, depth = 1 }}], tokens = [5200, "10.3k"] }}
        train = {{ batch_size = 8, warmup_steps = 5 }}
    """)
    return path


@pytest.fixture
def scalelab(monkeypatch, tmp_path):
    """Runs the command in this process, which has set up JAX already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "configure", lambda *devices: None)
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    for package in ("lab", "analysis", "experiments"):
        monkeypatch.setattr(logging.getLogger(package), "handlers", [])
        monkeypatch.setattr(logging.getLogger(package), "propagate", True)
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="session")
def start():
    """Starts the command in a process of its own."""

    def start(*words, prefix=(), without=(), **options):
        hide = f"import sys; sys.modules.update(dict.fromkeys({without}))"
        program = f"{hide}; from experiments.cli import app; app()"
        command = [*prefix, sys.executable, "-c", program, *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(list(map(str, command)), text=True, **pipes, **options)

    return start
