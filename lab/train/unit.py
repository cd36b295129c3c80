"""The unit of work, one rung with one seed, and the folder that holds all that it has done.

64x2-seed0-<key>/
    unit.json           the settings that the key hashes
    logs/               for the trunk and each cooldown
    trunk/<step>/       saved states
    points/<tokens>/    result.json and checkpoint/, and cooldown/<step>/ until those exist

Saved states and checkpoints can be in a folder of the same name elsewhere, such as in a bucket.
"""

import ast
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from etils import epath

from lab import files
from lab.data.corpus import Corpus
from lab.errors import InputError
from lab.model.config import ModelConfig
from lab.model.kernels import Precision
from lab.train import costs
from lab.train.checkpoint import Saves
from lab.train.machine import Machine
from lab.train.placement import Placement
from lab.train.recipe import Recipe

# The files whose code decides a loss.
SOURCES = ["model/*.py", "data/batches.py", "train/recipe.py", "train/step.py"]


def code_digest(sources: Sequence[str] = SOURCES) -> str:
    """A hash of the model and its training, blind to comments, docstrings and layout."""
    root = Path(__file__).parents[1]
    trees = [ast.parse(path.read_bytes()) for name in sources for path in sorted(root.glob(name))]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            del node.body[0]
    return files.digest([ast.unparse(tree) for tree in trees])


IMPORTED_CODE = code_digest()


def check_code_is_current() -> None:
    """Refuse to go on where, as in a notebook, the code that runs may not be the code hashed."""
    if code_digest() != IMPORTED_CODE:
        raise InputError("The model's source changed after it was imported. Restart Python.")


@dataclass(frozen=True)
class Result:
    status: Literal["ok", "diverged"]
    losses: list[float]  # On each part of the validation text, in nats per token.
    loss: float | None  # Their weighted mean.
    checkpoint: str | None  # Relative to the unit's folder, unless it is elsewhere.
    device_seconds: float  # Of training: the trunk up to the fork, and this cooldown.
    tokens_per_second: float
    mfu: float
    placement: dict[str, Any]  # The kernels, layout and micro-batch that it finished on.
    environment: dict[str, str]
    tuning_loss: float | None = None  # Where the corpus has text for that.


@dataclass(frozen=True)
class Unit:
    config: ModelConfig
    recipe: Recipe
    seed: int
    precision: Precision
    corpus: Corpus = field(repr=False)
    # What follows is no part of the key.
    budgets: tuple[int, ...]  # In steps, rising.
    machine: Machine
    placement: Placement
    root: Path
    checkpoints: str | None = None  # In place of `root`, for arrays.
    variant: str = "default"

    @property
    def rung(self) -> str:
        return self.config.name

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "model": asdict(self.config),
            "recipe": asdict(self.recipe),
            "seed": self.seed,
            "precision": self.precision,
            "data": self.corpus.digest,
            "code": IMPORTED_CODE,
        }

    @cached_property
    def folder(self) -> Path:
        return self.root / f"{self.rung}-seed{self.seed}-{files.digest(self.settings)}"

    @cached_property
    def storage(self) -> epath.Path:
        return files.absolute(self.checkpoints or self.root) / self.folder.name

    @property
    def trunk(self) -> Saves:
        return Saves(self.storage / "trunk")

    def cooldown(self, steps: int) -> Saves:
        return Saves(self.checkpoint(steps).parent / "cooldown")

    def tokens(self, steps: int) -> int:
        return steps * self.recipe.batch_size * self.config.context

    def point_folder(self, steps: int) -> Path:
        return self.folder / "points" / str(self.tokens(steps))

    def checkpoint(self, steps: int) -> epath.Path:
        return self.storage / "points" / str(self.tokens(steps)) / "checkpoint"

    def log_folder(self, branch: str) -> Path:
        return self.folder / "logs" / branch

    def result(self, steps: int) -> Result | None:
        stored = files.read_record(self.point_folder(steps) / "result.json")
        return Result(**stored) if stored else None

    def finish(self, steps: int, result: Result) -> None:
        files.write_record(self.point_folder(steps) / "result.json", asdict(result))
        files.discard(self.cooldown(steps).folder)
        if not self.pending():
            self.trunk.keep(*self.trunk.steps()[-1:])

    def pending(self) -> list[int]:
        return [steps for steps in self.budgets if self.result(steps) is None]

    def steps_left(self) -> int:
        """How many steps the unfinished points need, from the states that are saved."""
        left, saved = 0, [0, *self.trunk.steps()]
        for steps in self.pending():
            fork = self.recipe.fork_step(steps)
            left += steps - max([s for s in saved if s <= fork] + self.cooldown(steps).steps())
            saved.append(fork)
        return left

    def seconds(self, steps: int) -> float:
        """An estimate of how long so many steps take."""
        shape = self.config, self.recipe.batch_size, self.placement.layout
        return steps * costs.step_seconds(*shape, self.machine)
