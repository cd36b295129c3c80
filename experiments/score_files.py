"""Writes tables of scores, and the report that `analysis` makes of one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from analysis import report
from analysis.gains import Comparison, compare_shots
from experiments import folders
from experiments.sheets import write_csv
from lab import files

SCORE_COLUMNS = (
    *("family", "model", "params", "task", "shots", "metric", "value"),
    *("seed", "tokens", "loss", "items", "examples", "described", "chance", "best"),
)
ITEM_COLUMNS = (
    *("family", "model", "seed", "task", "shots", "item", "draw", "examples", "cut"),
    *("acc", "acc_norm", "logprob", "brier", "target", "answer"),
)

Rows = Sequence[dict[str, Any]]


def write(out: Path, scores: Rows, items: Rows, earlier: Rows = ()) -> None:
    """`earlier` are the scores of the same runs at smaller budgets."""
    _remove_report(out)
    tables = {"scores.csv": scores, "training.csv": earlier, "items.csv": items}
    for name, rows in tables.items():
        (out / name).unlink(missing_ok=True)
        known, used = ITEM_COLUMNS if rows is items else SCORE_COLUMNS, set[str]().union(*rows)
        if rows:
            write_csv(out / name, [column for column in known if column in used], rows)


def write_report(scores: Path | str, out: Path | str) -> list[Comparison]:
    """Compare each family of a scores.csv, or of a folder with one, and write the report."""
    folders.check_for_scores(out := Path(out), tables=False)
    comparisons = compare_shots(scores)
    contents = report.of_shots(comparisons)
    folders.claim_for_scores(out, tables=False)
    _remove_report(out)
    for name, content in contents.items():
        files.write_whole(out / name, content)
    return comparisons


def _remove_report(out: Path) -> None:
    for path in [out / "report.html", *out.glob("figures/shots*-*.p[nd][gf]")]:
        path.unlink(missing_ok=True)
