"""Loss by position in the context: its fall is what a model gains from more text before it."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from lab.data.batches import sequence_count
from lab.data.corpus import Part
from lab.model.trained import Model
from lab.model.transformer import Transformer

SEQUENCES = 512  # At most, of each part, spread evenly.
TOKENS_AT_A_TIME = 2048


def loss_by_position(model: Model, parts: Sequence[Part]) -> Float[np.ndarray, " time"]:
    transformer = Transformer(model.config)
    context = min(model.config.context, *(part.targets for part in parts))
    size = max(1, TOKENS_AT_A_TIME // context)

    @jax.jit
    def losses(params: PyTree, windows: Array) -> Float[Array, "batch time"]:
        logits = transformer.logits(params, windows[:, :-1])
        return transformer.kernels.cross_entropy(logits, windows[:, 1:])

    def mean(part: Part) -> np.ndarray:
        count = sequence_count(part.tokens, context)
        chosen = np.linspace(0, count - 1, min(count, SEQUENCES)).astype(int)
        starts = context * np.resize(chosen, (-(-len(chosen) // size), size, 1))
        batches = np.asarray(part.tokens)[starts + np.arange(context + 1)].astype(np.int32)
        return np.concatenate([losses(model.params, x) for x in batches])[: len(chosen)].mean(0)

    return np.sum([part.weight * mean(part) for part in parts], 0)
