"""The shape of a transformer, and what it costs."""

import math
from dataclasses import dataclass
from typing import Any

from lab.model.families import OWN, Family


@dataclass(frozen=True)
class ModelConfig:
    vocab_size: int
    context: int
    width: int
    depth: int
    heads: int
    kv_heads: int | None = None  # Fewer than `heads` are each shared by a group of queries.
    window: int | None = None  # How many tokens one attends to, itself among them.
    hidden: int | None = None  # Of the feed-forward layer.
    family: Family = OWN
    own_counts: tuple[int, int] | None = None  # Of matrices and vectors, in a user's own model.

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "ModelConfig":
        """The inverse of `asdict`, also after a trip through JSON."""
        family = values["family"] | {"biased": tuple(values["family"]["biased"])}
        shape = {name: value for name, value in values.items() if name != "family"}
        shape["own_counts"] = shape["own_counts"] and tuple(shape["own_counts"])
        return cls(**shape, family=Family(**family))

    @property
    def name(self) -> str:
        return f"{self.width}x{self.depth}"

    @property
    def head_dim(self) -> int:
        return self.width // self.heads

    @property
    def key_heads(self) -> int:
        return self.kv_heads or self.heads

    @property
    def rotary_dim(self) -> int:
        """How many features of a head turn with position."""
        pairs = int(self.family.rotary * self.head_dim / 2 + 1e-6)
        return 2 * max(pairs, 1) if self.family.rotary else 0

    @property
    def hidden_dim(self) -> int:
        """Unless it is given, rounded up as in Llama, and for narrow rungs in smaller steps."""
        step = min(256, 2 ** max(0, self.width.bit_length() - 5))
        wanted = self.family.expansion * self.width
        return self.hidden or (step * math.ceil(wanted / step) if wanted % 1 else int(wanted))

    @property
    def windows(self) -> tuple[int | None, ...]:
        """Of each layer."""
        dense = range(0, self.depth, 2) if self.family.alternating else ()
        return tuple(None if layer in dense else self.window for layer in range(self.depth))

    @property
    def block_columns(self) -> tuple[int, ...]:
        """The side of each of a block's matrices that is not the residual stream's."""
        keys = self.key_heads * self.head_dim
        return self.width, keys, keys, self.width, *[self.hidden_dim] * (2 + self.family.gated)

    @property
    def non_embedding_params(self) -> int:
        """The blocks' matrices alone: the count of Kaplan et al. 2020."""
        usual = self.depth * self.width * sum(self.block_columns)
        return self.own_counts[0] if self.own_counts else usual

    @property
    def params(self) -> int:
        """The weights that are multiplied: the blocks and the output layer (Porian et al. 2024)."""
        return self.non_embedding_params + self.width * self.vocab_size

    @property
    def table_rows(self) -> tuple[int, ...]:
        """Of the input table, and of any output layer and table of positions of their own."""
        positions = [] if self.family.rotary else [self.context]
        return *[self.vocab_size] * (2 - self.family.tied), *positions

    @property
    def vector_params(self) -> int:
        """Gains and biases."""
        if self.own_counts:
            return self.own_counts[1]
        family, keys = self.family, self.key_heads * self.head_dim
        norms = self.depth * (1 if family.block == "parallel, one norm" else 2)
        norms += family.block != "post-norm" or not self.depth
        sizes = {"key": keys, "value": keys, "up": self.hidden_dim, "gate": self.hidden_dim}
        biases = sum(
            self.vocab_size if name == "head" else self.depth * sizes.get(name, self.width)
            for name in family.biased
        )
        return biases + norms * self.width * ("bare", "rms", "layer").index(family.norm)

    @property
    def total_params(self) -> int:
        return self.non_embedding_params + self.width * sum(self.table_rows) + self.vector_params

    @property
    def flops_per_token(self) -> int:
        """Both passes, with attention over the whole context or window (Chowdhery et al. 2022)."""
        spans = sum(min(self.context, window or self.context) for window in self.windows)
        return 6 * self.params + 12 * spans * self.width


def default_heads(width: int, family: Family = OWN) -> int:
    """The fewest heads within the family's size that share an even width in even parts."""
    return next(n for n in range(-(-width // family.head_dim), width) if width % (2 * n) == 0)
