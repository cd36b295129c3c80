"""The choices that tell one architecture from another, and the published ones as presets."""

from dataclasses import dataclass, replace
from typing import Literal

from lab.own import is_own

Activation = Literal["relu2", "relu", "gelu", "gelu_tanh", "silu"]
PROJECTIONS = ("query", "key", "value", "out")


@dataclass(frozen=True)
class Family:
    """The defaults are the lab's own recipe."""

    name: str = "scalelab"
    # A parallel block feeds attention and the feed-forward layer at once, from one norm or two.
    block: Literal["pre-norm", "post-norm", "parallel", "parallel, one norm"] = "pre-norm"
    norm: Literal["bare", "rms", "layer"] = "bare"  # RMSNorm without a gain or with, or LayerNorm.
    epsilon: float = 1e-6
    activation: str = "relu2"  # An `Activation`, or a reference to one of the user's own.
    gated: bool = False
    rotary: float = 1.0  # The share of a head that turns. With none, positions are learned.
    rotary_base: float = 10_000.0
    lookup: bool = True  # QK-norm and offset keys.
    alternating: bool = False  # Whether only every second layer has the window.
    biased: tuple[str, ...] = ()  # The names of the layers that have a bias.
    tied: bool = False  # Whether the input table is the output layer too.
    own_block: str | None = None  # A reference to a module that takes the place of `Block`.

    # The rest shapes a rung that does not say otherwise.
    expansion: float = 4.0
    # At most. With 128, a small ladder has one head throughout. A second head, arriving halfway up,
    # lowers the loss on source code in a step that no law forecasts across.
    head_dim: int = 128
    kv_heads: int | None = None  # At most.
    window: int | None = None  # At most, and half the context at most.

    @property
    def own_parts(self) -> list[str]:
        return [part for part in (self.own_block, self.activation) if part and is_own(part)]


GPT2 = Family(
    "gpt2",
    norm="layer",
    epsilon=1e-5,
    activation="gelu_tanh",
    rotary=0.0,
    lookup=False,
    biased=(*PROJECTIONS, "up", "down"),
    tied=True,
    head_dim=64,
)
GPT1 = replace(GPT2, name="gpt1", block="post-norm")
# The paper gives no window. This one, and the biases, are those of its replication, GPT-Neo.
GPT3 = replace(GPT2, name="gpt3", alternating=True, window=256, biased=("out", "up", "down"))
NEOX = replace(GPT2, name="neox", block="parallel", activation="gelu", rotary=0.25, tied=False)
GPTJ = replace(
    NEOX,
    name="gptj",
    block="parallel, one norm",
    activation="gelu_tanh",
    biased=("up", "down", "head"),
    head_dim=256,
)
LLAMA = Family(
    "llama",
    norm="rms",
    epsilon=1e-5,
    activation="silu",
    gated=True,
    lookup=False,
    expansion=8 / 3,
    kv_heads=8,
)
MISTRAL = replace(LLAMA, name="mistral", expansion=3.5, window=4096)
OWN = Family()

FAMILIES = {family.name: family for family in (OWN, GPT1, GPT2, GPT3, GPTJ, NEOX, LLAMA, MISTRAL)}
