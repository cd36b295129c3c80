import numpy as np
import pandas as pd
import pytest

from analysis.counts import format_count
from analysis.errors import TableError
from analysis.table import read_planned, read_table
from tests.support import grid_of_runs

RUNS = grid_of_runs(noise=0.002).round({"loss": 3})
CLEAN = RUNS.to_csv(index=False)
SPELT = RUNS.assign(params=(RUNS["params"] / 1e9).map("{}B".format)).drop(columns="flops")
SPELT["tokens"] = SPELT["tokens"].map(format_count)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "t.csv", **options)

    return read


def under(*names):
    """The runs under other headers. A column whose name is None is left out."""
    kept = {old: new for old, new in zip(RUNS, names, strict=True) if new}
    return RUNS[list(kept)].rename(columns=kept).to_csv(index=False)


SAVED = {
    "letters": under("N", "D", None, "L"),
    "published": under("Model Size", None, "Training FLOP", "LOSS"),
    "tracker": under(None, "n_tokens", "Compute (FLOPs)", "eval/loss"),
    "snake": under("n_params", "tokens_seen", None, "val_loss"),
    "semicolons": "\ufeffsep=;\r\n" + RUNS.to_csv(index=False, sep=";", decimal=","),
    "title": "Loss, by params, tokens\n,,,\n\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "tabs": RUNS.to_csv(sep="\t"),
    "suffixes": SPELT.to_csv(index=False),
    "suffixes with commas": SPELT.to_csv(index=False, sep=";").replace(".", ","),
    "thousands": RUNS.assign(tokens=RUNS["tokens"].map("{:,.0f}".format)).to_csv(index=False),
    "units": (RUNS / [1e6, 1e9, 8.64e19, 1]).to_csv(
        index=False, header=["Params (M)", "tokens_in_billions", "Compute [PF-days]", "loss"]
    ),
    "joined": CLEAN + CLEAN.splitlines()[0],
    "windows-1252": RUNS.assign(note="café").to_csv(index=False).encode("cp1252"),
    "reversed": RUNS.iloc[::-1, ::-1].to_csv(index=False),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_runs(read, name):
    np.testing.assert_allclose(read(SAVED[name]).runs[list(RUNS)], RUNS, rtol=1e-12)


def test_a_frame_reads_as_its_file_does():
    for frame in (RUNS, SPELT, RUNS.convert_dtypes(), RUNS.set_index(["params", "tokens"])):
        np.testing.assert_allclose(read_table(frame).runs[list(RUNS)], RUNS, rtol=1e-12)


def test_runs_that_are_left_out_are_named_by_their_rows(read):
    marked = RUNS.astype({"loss": object}).assign(role="ladder", status="ok")
    marked.loc[[0, 1, 2], "loss"] = ["", "NaN", 11]
    marked.loc[3, "status"], marked.loc[19, "role"] = "diverged", "Held out"
    table = read(marked.to_csv(index=False), drop_highest=1)
    assert len(table.runs) == 15
    assert table.notes == [
        "Left out as held out: row 21.",
        "Left out as failed, or without a loss: rows 2, 3, 5.",
        "Left out as the highest losses: row 4.",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "this file is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (under("params", None, None, "loss"), "no column for tokens"),
        (under("params", "tokens", None, "score"), "no column for loss"),
        (under("params", "tokens", "train_loss", "val_loss"), "could each be the loss"),
        (under("params", "tokens", "loss", "loss"), "could each be the loss"),
        (CLEAN + "1e9,1e9,6e18,n/a\n", 'row 22: loss is "n/a". Give a positive number, or leave'),
        (CLEAN + "-1e9,1e9,6e18,3\n", 'row 22: params is "-1e9"'),
        (CLEAN + "1e9,,,3\n", "row 22: tokens is missing"),
        (CLEAN + "1,000,000,1e9,6e15,3\n", "row 22: 6 cells under a header of 4"),
        (CLEAN + '1e9,1e9,6e18,"3\n' + CLEAN, "row 22: a quote opens here"),
        ((RUNS / [1e6, 1, 1, 1]).to_csv(index=False), "params are around 100. Give counts in full"),
        ("params,tokens,loss\n" + "1e9,1e9,3\n" * 100_001, "can have 100,000 rows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named_with_its_place(read, content, message):
    with pytest.raises(TableError, match=r"t\.csv") as caught:
        read(content)
    assert message in str(caught.value)


def test_a_named_column_settles_what_is_ambiguous(read):
    text = RUNS.assign(val_loss=RUNS["loss"] + 1).to_csv(index=False)
    assert read(text, columns={"loss": "Val_Loss"}).runs["loss"].min() == RUNS["loss"].min() + 1


@pytest.mark.parametrize(("column", "values"), [("variant", "ab"), ("lr", ("0.1", "0.01"))])
def test_variants_are_pooled_only_on_request(read, column, values):
    text = pd.concat([RUNS.assign(**{column: value}) for value in values]).to_csv(index=False)
    with pytest.raises(TableError, match=f'column "{column}" has 2 variants'):
        read(text)
    assert len(read(text, where=[f"{column}={values[1]}"]).runs) == 20
    assert len(read(text, where=[f"{column}={values[0]},{values[1]}"]).runs) == 40


def test_seeds_are_no_variants_and_each_has_its_own_trunks():
    runs = pd.concat([RUNS.assign(seed=seed, rung=RUNS["params"]) for seed in (0, 1)])
    assert read_table(runs).runs["rung"].nunique() == 10


def test_rows_are_selected_by_size_under_any_header(read):
    text = under("Model Size", None, "Training FLOP", "loss")
    runs = read(text, where=["params >= 100M", "tokens<5e9", "model size!=1B"]).runs
    assert list(runs["params"]) == [1e8, 1e8, 3e8, 3e8]
    with pytest.raises(TableError, match="no row"):
        read(text, where=["loss>100"])


def test_planned_runs_keep_their_order_and_need_no_loss():
    planned = read_planned(pd.DataFrame({"N": ["7B", "1.3B"], "C": [4.2e22, 7.8e20]}))
    np.testing.assert_allclose(planned[["params", "tokens"]], [[7e9, 1e12], [1.3e9, 1e11]])


def test_a_spreadsheet_s_total_row_is_left_out_with_a_note(read):
    named = RUNS.assign(name=[f"run {n}" for n in range(20)])
    table = read(named.to_csv(index=False) + "1e10,1e11,6e21,60.1,Total\n")
    assert len(table.runs) == 20
    assert table.notes == ["Left out as a total or an average: row 22."]


def test_seeds_that_ran_on_other_devices_are_no_variants():
    runs = pd.concat([RUNS.assign(seed=0, layout="1×1×1"), RUNS.assign(seed=1, layout="2×1×1")])
    table = read_table(runs)
    assert (len(table.runs), table.notes) == (40, [])
