"""Writes what `analysis` makes of a table: fit.json or compare.json, the report and its figures."""

from pathlib import Path

import analysis
from analysis.study import Study
from analysis.sweep import Sweep
from analysis.verdicts import Contest
from experiments.folders import FORMAT, TABLES, check_for_report
from lab import files

STAMP = ".report.json"


def write_report(study: Study, out: Path | str) -> Path:
    """Write a study's files to a folder, and return the path of its page."""
    from analysis import report

    check_for_report(out := Path(out))
    _write(out, study, report.of_study(study))
    return out / "report.html"


def write_contest(contest: Contest, out: Path | str) -> Path:
    from analysis import report

    check_for_report(out := Path(out), "compare.json")
    contents, verdicts = report.of_contest(contest), [x.to_dict() for x in contest.verdicts]
    files.write_json(out / "compare.json", {"format": FORMAT, "verdicts": verdicts})
    for name, content in contents.items():
        files.write_whole(out / name, content)
    return out / "report.html"


def write_sweep(folder: Path | str, out: Path | str | None = None) -> Sweep:
    """Fit and draw a sweep from its tables alone, with neither its text nor its checkpoints."""
    from analysis import report

    sweep = Sweep.read(folder)
    if (out := Path(out or folder)).resolve() != Path(folder).resolve():
        check_for_report(out)
    _write(out, sweep.study, report.of_sweep(sweep))
    return sweep


def _write(out: Path, study: Study | None, contents: dict[str, bytes]) -> None:
    remove(out)
    if study:
        files.write_json(out / "fit.json", study.to_dict())
    for name, content in contents.items():
        files.write_whole(out / name, content)


def remove(out: Path) -> None:
    from analysis import report

    for name in [*report.FILES, "fit.json"]:
        (out / name).unlink(missing_ok=True)


def mark_current(out: Path) -> None:
    files.write_json(out / STAMP, _state(out))


def are_current(out: Path) -> bool:
    """Whether a sweep's tables and report, and the code that makes them, are as they were."""
    return files.read_json(out / STAMP) == _state(out)


def _state(out: Path) -> str:
    packages = Path(analysis.__file__).parent, Path(__file__).parent
    code = [
        path for root in packages for kind in ("py", "html") for path in root.rglob(f"*.{kind}")
    ]
    made = [*(out / name for name in (*TABLES, "fit.json", "report.html")), *out.glob("figures/*")]
    return files.digest(sorted((x.name, files.file_digest(x)) for x in code + made if x.is_file()))
