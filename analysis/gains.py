"""What examples in the prompt are worth to each size of a family of models."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.columns import quote
from analysis.errors import TableError
from analysis.scores import ACCURACIES, RUN, read_items, read_scores
from analysis.trends import Trend, trend

# These end the names of a task's control, and of the task with its examples trained on.
CONTROL, FINETUNED = ASIDES = "_control", "_finetuned"
SETTINGS = ["zero", "one", "few"]
SUSPECT_JUMP = 0.25
MOST_FAMILIES, MOST_TASKS = 20, 500


@dataclass(frozen=True, eq=False)
class Comparison:
    family: str
    metric: str
    history: pd.DataFrame  # Every score of the family, also at smaller budgets.
    items: pd.DataFrame | None

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Of each size at its largest budget."""
        tokens = self.history["tokens"].fillna(0)
        return self.history[tokens == tokens.groupby(self.history["params"]).transform("max")]

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """Without `ASIDES`, and without the scores that some size lacks."""
        rows = self.scores[self.scores["metric"] == self.metric]
        rows = rows[~rows["task"].isin([x + end for x in rows["task"].unique() for end in ASIDES])]
        sizes = rows.groupby(["task", "shots"])["params"].transform("nunique")
        rows = rows[sizes == sizes.max()]
        most = rows["shots"] == rows.groupby("task")["shots"].transform("max")
        settings = np.select([rows["shots"] == 0, rows["shots"] == 1, most], SETTINGS, "")
        return rows.assign(setting=settings, most=most)

    @cached_property
    def gains(self) -> pd.DataFrame:
        """Of each run on each task: its accuracy with the most examples, less that with none."""
        errors = self.scores[self.scores["metric"] == f"{self.metric}_stderr"]
        key = [*RUN, "params", "task"]
        errors = errors[[*key, "shots"]].assign(stated=errors["value"] ** 2)
        rows = self.accuracy.merge(errors, how="left")
        binomial = (rows["value"] * (1 - rows["value"]) + 1 / rows["items"]) / rows["items"]
        rows["variance"] = rows["stated"].fillna(binomial)
        few, zero = rows[rows["most"] & (rows["shots"] > 0)], rows[rows["shots"] == 0]
        both = few.merge(zero, on=key, suffixes=("", "_0"))
        return both[[*key, "shots"]].assign(
            gain=both["value"] - both["value_0"], variance=both["variance"] + both["variance_0"]
        )

    @cached_property
    def tasks(self) -> list[str]:
        """Those that the means are over."""
        return list((self.gains if len(self.gains) else self.accuracy)["task"].unique())

    @cached_property
    def suspect(self) -> list[str]:
        """Tasks that every size fails wholly with no examples, and yet does well with some."""
        zero = self.accuracy[self.accuracy["shots"] == 0].groupby("task")["value"].max()
        least = self.gains.groupby("task")["gain"].min()
        found = [task for task in least.index if zero[task] == 0 and least[task] > SUSPECT_JUMP]
        return found if len(found) < len(self.tasks) else []

    def means(self, tasks: list[str] | None = None) -> pd.DataFrame:
        """By size, in each setting that all of the tasks have."""
        rows = self.accuracy[self.accuracy["task"].isin(tasks or self.tasks)]
        table = rows.pivot_table("value", ["params", "task"], "setting")
        settings = [name for name in SETTINGS if name in table and table[name].notna().all()]
        return table[settings].groupby("params").mean()

    def trend(self, tasks: list[str] | None = None) -> Trend:
        tasks, items = tasks or self.tasks, self._item_gains
        return trend(self.gains[self.gains["task"].isin(tasks)], items)

    @property
    def unsuspected(self) -> list[str]:
        return [task for task in self.tasks if task not in self.suspect]

    @property
    def task_gains(self) -> pd.DataFrame:
        """Of tasks, and then of their controls, by size."""
        rows = self.scores[self.scores["metric"] == self.metric]
        rows = rows[rows["task"].isin([task + CONTROL for task in self.tasks])]
        controls = Comparison(self.family, self.metric, rows, None).gains if len(rows) else None
        table = pd.concat([self.gains, controls]).pivot_table("gain", "task", "params", sort=False)
        return table.sort_index(axis=1)

    @property
    def finetuned(self) -> pd.DataFrame:
        """The mean accuracy by size and shots, with examples in the prompt and trained on."""
        rows = self.scores[self.scores["metric"] == self.metric]
        tuned = rows[rows["task"].str.endswith(FINETUNED)]
        tuned = tuned.assign(task=tuned["task"].str.removesuffix(FINETUNED))
        key = [*RUN, "params", "task", "shots"]
        both = self.accuracy.merge(tuned[key].assign(finetuned=tuned["value"]))
        means = both.groupby(["params", "shots"])[["value", "finetuned"]].mean()
        return means.rename(columns={"value": "prompted"})

    @property
    def losses(self) -> pd.Series:
        return self.scores.groupby("params")["loss"].mean().dropna()

    @property
    def notes(self) -> list[str]:
        notes, known = [], {task + ending for task in self.tasks for ending in ("", *ASIDES)}
        if others := sorted(set(self.scores["task"]) - known):
            notes.append(
                f"Left out, for want of {self.metric} with and without examples at every size: "
                f"{', '.join(others)}."
            )
        if self.suspect:
            notes.append(
                f"Zero-shot {', '.join(self.suspect)} is exactly 0 at every size, which inflates "
                f"every gain. Without it: {self.trend(self.unsuspected)}"
            )
        if (self.scores.groupby("params")["model"].nunique() > 1).any():
            notes.append("Models of the same size are averaged, as if they were seeds of one.")
        return notes

    @cached_property
    def _item_gains(self) -> pd.DataFrame | None:
        """None unless the records give exactly the gains of the scores."""
        if self.items is None or self.metric != "acc":
            return None
        key = [*RUN, "task"]
        few = self.items.merge(self.gains[[*key, "shots"]])
        both = few.merge(self.items[self.items["shots"] == 0], on=[*key, "item", "draw"])
        both["gain"] = both["acc_x"] - both["acc_y"]
        means = self.gains.join(both.groupby(key)["gain"].mean().rename("recorded"), key)
        same = np.allclose(means["gain"], means["recorded"], atol=1e-6)
        return both[[*key, "item", "draw", "gain"]] if same else None


def compare_shots(source: pd.DataFrame | Path | str) -> list[Comparison]:
    """For each family of a table. A scores.csv can have items.csv and training.csv beside it."""
    items = None
    if isinstance(source, pd.DataFrame):
        scores = read_scores(source)
    else:
        path = Path(source, "scores.csv") if Path(source).is_dir() else Path(source)
        scores = read_scores(path)
        if path.name == "scores.csv" and path.with_name("shots.json").exists():
            items = read_items(path.with_name("items.csv"))
            if (earlier := path.with_name("training.csv")).exists():
                scores = pd.concat([scores, read_scores(earlier)], ignore_index=True)
    if scores["family"].nunique() > MOST_FAMILIES or scores["task"].nunique() > MOST_TASKS:
        raise TableError(f"A report takes {MOST_FAMILIES} families and {MOST_TASKS} tasks at most.")
    comparisons = []
    for family, rows in scores.groupby("family", sort=False):
        each = (Comparison(str(family), metric, rows, items) for metric in ACCURACIES)
        if not (found := next((x for x in each if x.metric in set(x.scores["metric"])), None)):
            metrics = ", ".join(ACCURACIES)
            raise TableError(f"No metric of the family {quote(str(family))} is one of {metrics}.")
        comparisons.append(found)
    return comparisons
