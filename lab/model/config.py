"""The shape of a transformer, and what it costs."""

from dataclasses import dataclass

# A small ladder then has one head throughout. A second head, arriving halfway up, lowers the loss
# on source code in a step that no law forecasts across.
HEAD_DIM = 128
EXPANSION = 4


@dataclass(frozen=True)
class ModelConfig:
    vocab_size: int
    context: int
    width: int
    depth: int
    heads: int
    kv_heads: int | None = None  # Fewer than `heads` are each shared by a group of queries.
    window: int | None = None  # How many tokens one attends to, itself among them.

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
    def block_columns(self) -> tuple[int, ...]:
        """The side of each of a block's matrices that is not the residual stream's."""
        keys, hidden = self.key_heads * self.head_dim, EXPANSION * self.width
        return self.width, keys, keys, self.width, hidden, hidden

    @property
    def non_embedding_params(self) -> int:
        """The blocks alone: the count of Kaplan et al. 2020."""
        return self.depth * self.width * sum(self.block_columns)

    @property
    def params(self) -> int:
        """The weights that are multiplied: the blocks and the output layer (Porian et al. 2024)."""
        return self.non_embedding_params + self.width * self.vocab_size

    @property
    def total_params(self) -> int:
        return self.params + self.vocab_size * self.width

    @property
    def flops_per_token(self) -> int:
        """Both passes, with attention over the whole context or window (Chowdhery et al. 2022)."""
        span = min(self.context, self.window or self.context)
        return 6 * self.params + 12 * self.depth * span * self.width


def default_heads(width: int) -> int:
    """The fewest heads of at most `HEAD_DIM` features, an even number, that share an even width."""
    return next(n for n in range(-(-width // HEAD_DIM), width) if width % (2 * n) == 0)
