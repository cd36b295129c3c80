"""A tiny sweep as format 1 stored it, less its figures. Every later version must open it whole.

Never make that archive again. A new format gets one of its own beside it.
"""

import json
import tarfile
from pathlib import Path

import jax
import pandas as pd
import pytest

from lab import files, infer
from lab.train.checkpoint import Saves
from lab.train.compiling import make_trainer, trusted_kernels
from lab.train.machine import detect
from lab.train.mesh import Layout
from lab.train.placement import Placement
from lab.train.recipe import Recipe
from lab.train.unit import Result


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(Path(__file__).parent / "stored/format-1.tar.xz") as archive:
        archive.extractall(tmp_path / "un été", filter="data")
    return tmp_path / "un été/sweep"


def test_its_tables_give_a_law_and_a_report(scalelab, folder):
    assert json.loads(scalelab("fit", folder, "--json").stdout)["runs"] == 9
    assert "2.5601  2.457 to 2.667    2.5430" in scalelab("report", folder).stdout
    assert "What each rung writes" in (folder / "report.html").read_text("utf-8")


def test_its_results_weights_and_saved_states_load(folder):
    for point in pd.read_csv(folder / "runs.csv").itertuples():
        checkpoint = folder / point.checkpoint
        result = Result(**files.read_record(checkpoint.with_name("result.json")))
        assert result.loss == pytest.approx(point.loss)
        model = infer.load_model(checkpoint)
    [(logprob, _)] = infer.score(model, [("The", " Congress")])
    assert logprob == pytest.approx(
        -21.8664, abs=1e-3
    )  # As the version that stored it scored this.

    kernels, placement = (
        trusted_kernels(model.config, "float32", detect()),
        Placement(Layout(), 8, 1),
    )
    trainer = make_trainer(model.config, Recipe(8), kernels, placement, jax.devices()[:1])
    saves = Saves(files.absolute(checkpoint.parents[2] / "trunk"))
    assert saves.latest(trainer.abstract, 160)[1].step == 128


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sweep.json", '{"format": 99}', "a later scalelab"),
        ("sweep.json", "[", "not as the sweep wrote them"),
        ("runs.csv", "params,loss\n1,2\n", "not as the sweep wrote them"),
    ],
)
def test_a_later_or_damaged_folder_is_refused(scalelab, folder, name, content, message):
    (folder / name).write_text(content)
    result = scalelab("report", folder)
    assert result.exit_code == 2 and message in result.stderr


def test_a_point_that_is_still_training_is_not_shown_as_diverged(scalelab, folder):
    pd.read_csv(folder / "runs.csv")[:-1].to_csv(folder / "runs.csv", index=False)
    for name in ("curves.csv", "showcase.json"):
        (folder / name).unlink()
    result = scalelab("report", folder, "--out", "elsewhere")
    assert "The chinchilla law" in result.stdout and "diverged" not in result.stdout
    assert Path("elsewhere/report.html").exists()
