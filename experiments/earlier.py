"""Keeps the tables of a folder's last sweep, when the next one has other settings, text or code.

After an upgrade, nothing else could write those tables again.
"""

import csv
import io
import logging
from pathlib import PurePosixPath

from experiments.folders import TABLES
from experiments.sheets import write_csv
from experiments.work import Plan
from lab import files

log = logging.getLogger(__name__)


def keep(plan: Plan) -> None:
    if not (table := plan.out / "runs.csv").is_file():
        return
    text = table.read_text("utf-8-sig", "replace")
    rows = list(csv.DictReader(io.StringIO(text)))
    ours = {unit.folder.name for each in plan.candidates for unit in each.ladder + each.held_out}
    stored = [row for row in rows if row.get("checkpoint")]
    others = [row for row in stored if ours.isdisjoint(PurePosixPath(row["checkpoint"]).parts)]
    if not others:
        return
    folder = plan.out / "earlier" / files.digest(text)[:8]
    for row in stored:
        if row["checkpoint"].startswith("units/"):
            row["checkpoint"] = f"../../{row['checkpoint']}"
    write_csv(folder / "runs.csv", list(rows[0]), rows)
    for name in TABLES:
        if name != "runs.csv" and (plan.out / name).is_file():
            files.write_whole(folder / name, (plan.out / name).read_bytes())
    log.info(
        "%d finished points here have another shape, settings, text or model code than this "
        "sweep's. Their tables are kept in %s.",
        len(others),
        folder,
    )
