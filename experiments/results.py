"""Writes what `analysis` makes of a table: fit.json or compare.json, the report and its figures."""

from pathlib import Path

from analysis import report
from analysis.study import Study
from analysis.verdicts import Contest
from experiments.folders import FORMAT, check_for_report
from lab import files


def write_report(study: Study, out: Path | str) -> Path:
    """Write a study's files to a folder, and return the path of its page."""
    check_for_report(out := Path(out))
    write(out, study, report.of_study(study))
    return out / "report.html"


def write_contest(contest: Contest, out: Path | str) -> Path:
    check_for_report(out := Path(out), "compare.json")
    contents, verdicts = report.of_contest(contest), [x.to_dict() for x in contest.verdicts]
    files.write_json(out / "compare.json", {"format": FORMAT, "verdicts": verdicts})
    for name, content in contents.items():
        files.write_whole(out / name, content)
    return out / "report.html"


def write(out: Path, study: Study | None, contents: dict[str, bytes]) -> None:
    remove(out)
    if study:
        files.write_json(out / "fit.json", study.to_dict())
    for name, content in contents.items():
        files.write_whole(out / name, content)


def remove(out: Path) -> None:
    for name in [*report.FILES, "fit.json"]:
        (out / name).unlink(missing_ok=True)
