"""Generated episodes: pairs of a key and its label, under a mapping that each episode draws afresh.

The pair at place k has k examples before it, so one pass scores every number of shots. Each task
has symbols of its own, which tell a model the task.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from jaxtyping import Array, Float, Int, PyTree

from lab import files
from lab.data.corpus import Corpus, Part
from lab.data.tokenizer import END_NAMES, HuggingFace
from lab.model.config import ModelConfig
from lab.model.trained import Model
from lab.model.transformer import Transformer

CONTROL = "_control"
METRICS = ("acc", "logprob", "brier")
TRAIN, VALIDATION, TEST = range(3)  # Each has its own stream of chance.
VALIDATION_EPISODES = 512
AT_A_TIME = 125

Pairs = Int[np.ndarray, "episode pair"]


@dataclass(frozen=True)
class Episodes:
    tasks: Sequence[str]
    symbols: int
    pairs: int
    keys: int  # Of an episode of recall.
    train: int  # These two count the episodes of each task.
    test: int

    @property
    def context(self) -> int:
        return 2 * self.pairs

    def corpus(self) -> Corpus:
        names = [f"{task}{n}" for task in self.tasks for n in range(self.symbols)] + [END_NAMES[0]]
        words = tokenizers.models.WordLevel({name: n for n, name in enumerate(names)}, names[-1])
        tokenizer = tokenizers.Tokenizer(words)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()

        def part(task: str, count: int, stream: int) -> Part:
            tokens = np.append(self._draw(task, count, stream), np.uint16(len(names) - 1))
            return Part(task, 1 / len(self.tasks), tokens.astype(np.uint16))

        train = tuple(part(task, self.train, TRAIN) for task in self.tasks)
        validation = tuple(part(task, VALIDATION_EPISODES, VALIDATION) for task in self.tasks)
        digest = files.digest([asdict(self) | {"test": 0}, [x.tokens.tolist() for x in validation]])
        return Corpus(HuggingFace(tokenizer.to_str().encode()), train, validation, digest)

    def tests(self) -> dict[str, tuple[Int[np.ndarray, "episode time"], Pairs]]:
        """Unseen episodes and their labels. A control shows labels that are drawn at random."""
        tests: dict[str, tuple[np.ndarray, Pairs]] = {}
        for index, task in enumerate(self.tasks):
            shown = self._draw(task, self.test, TEST)
            control, chance = shown.copy(), np.random.default_rng(index)
            control[:, 1::2] = self.symbols * index + chance.integers(
                self.symbols, size=(self.test, self.pairs)
            )
            tests |= {task: (shown, shown[:, 1::2]), task + CONTROL: (control, shown[:, 1::2])}
        return tests

    def best(self, task: str, shots: int) -> float:
        """The accuracy of the best possible predictor: it knows the label, or must guess."""
        known = 0.0 if task.endswith(CONTROL) else RULES[task].known(self, shots)
        return known + (1 - known) / self.symbols

    def _draw(self, task: str, count: int, stream: int) -> Int[np.ndarray, "episode time"]:
        index = self.tasks.index(task)
        keys, labels = RULES[task].draw(self, count, np.random.default_rng([stream, index, 1]))
        return (np.stack([keys, labels], -1).reshape(count, -1) + self.symbols * index).astype("i4")


class Rule(NamedTuple):
    draw: Callable[[Episodes, int, np.random.Generator], tuple[Pairs, Pairs]]
    known: Callable[[Episodes, int], float]  # The chance that so many examples settle the label.


def _distinct(episodes: Episodes, count: int, chance: np.random.Generator) -> Pairs:
    return chance.permuted(np.tile(np.arange(episodes.symbols, dtype="i2"), (count, 1)), axis=1)


def _recall(episodes: Episodes, count: int, chance: np.random.Generator) -> tuple[Pairs, Pairs]:
    """A few keys, each with a label of its own, come up again and again."""
    labels = chance.integers(episodes.symbols, size=(count, episodes.keys), dtype="i2")
    turns = chance.integers(episodes.keys, size=(count, episodes.pairs), dtype="i2")
    keys = _distinct(episodes, count, chance)
    return np.take_along_axis(keys, turns, 1), np.take_along_axis(labels, turns, 1)


def _shift(episodes: Episodes, count: int, chance: np.random.Generator) -> tuple[Pairs, Pairs]:
    """A label is its key moved on by a hidden number of places. No key comes twice."""
    keys = _distinct(episodes, count, chance)[:, : episodes.pairs]
    shifts = chance.integers(episodes.symbols, size=(count, 1), dtype="i2")
    return keys, (keys + shifts) % episodes.symbols


RULES = {
    "recall": Rule(_recall, lambda episodes, shots: 1 - (1 - 1 / episodes.keys) ** shots),
    "shift": Rule(_shift, lambda _, shots: float(shots > 0)),
}


def judge(
    model: Model, shown: Int[np.ndarray, "episode time"], labels: Pairs
) -> Float[np.ndarray, "metric episode shots"]:
    rows = np.resize(np.arange(len(shown)), (-(-len(shown) // AT_A_TIME), AT_A_TIME))
    parts = [_judge(model.config, model.params, shown[some], labels[some]) for some in rows]
    return np.concatenate(parts, 1)[:, : len(shown)]


@partial(jax.jit, static_argnums=0)
def _judge(config: ModelConfig, params: PyTree, shown: Array, labels: Array) -> Array:
    logprobs = jax.nn.log_softmax(Transformer(config).logits(params, shown)[:, ::2])
    right = jax.nn.one_hot(labels, config.vocab_size)
    brier = jnp.square(jnp.exp(logprobs) - right).sum(-1)
    return jnp.stack([logprobs.argmax(-1) == labels, (logprobs * right).sum(-1), brier])
