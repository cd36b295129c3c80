"""Refuses a folder for results in which a command would overwrite what is not its own."""

from pathlib import Path

from analysis.sweep import FORMAT
from lab import files
from lab.errors import InputError

REPORT = ["fit.json", "report.html", "figures"]
TABLES = [
    "runs.csv",
    "curves.csv",
    "sweep.json",
    "forecast.json",
    "showcase.json",
    "tuning.csv",
    "marks.csv",
]
SCORES = ["scores.csv", "items.csv", "training.csv", "records", "units"]


def check_for_sweep(out: Path) -> None:
    ours = (out / "units").is_dir() and not (out / "shots.json").exists()
    _check(out, [*TABLES, *REPORT, "shots.json"], ours)
    files.refuse_later(files.read_json(out / "sweep.json"), FORMAT, out)


def check_for_report(out: Path, name: str = "fit.json") -> None:
    """`name` is the file that comes with this kind of report."""
    last = files.read_json(out / name)
    ours = isinstance(last, dict) and "format" in last and bool({"laws", "verdicts"} & last.keys())
    _check(out, [name, *REPORT], ours and not (out / "units").is_dir())


def check_for_scores(out: Path, tables: bool = True) -> None:
    """Without `tables`, only a report is to be written, and it may go beside the user's own."""
    about = files.read_json(out / "shots.json")
    about = about if isinstance(about, dict) else {}
    files.refuse_later(about, FORMAT, out)
    _check(out, ["shots.json", *REPORT], ours="format" in about)
    _check(out, SCORES, ours=not tables or bool(about.get("tables")))


def claim_for_scores(out: Path, tables: bool = True) -> None:
    if tables or not (out / "shots.json").exists():
        files.write_json(out / "shots.json", {"format": FORMAT, "tables": tables})


def _check(out: Path, names: list[str], ours: bool) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: this is a file. Give a folder for the results.")
    if not ours and (taken := [name for name in names if (out / name).exists()]):
        raise InputError(
            f"{out}: has its own {taken[0]}, which would be lost. Give another folder."
        )
