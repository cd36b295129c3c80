"""A key-value cache, through which the transformer reads a text in chunks.

A token at position p follows the latest token at p − 1, in its chunk or before it. So positions
that count up continue a text, and one that steps back starts a branch: the choices of a question
are read as branches of one prompt. The cache keeps the path to the last token, with position p in
slot p mod its size. A cache of a window's size thus rolls, but then it cannot step back.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from lab.model.kernels import Kernels

Heads = Float[Array, "batch head time dim"]


class Chunk(NamedTuple):
    positions: Int[Array, "batch time"]  # Padding comes last, at −1.
    follows: Bool[Array, "batch time time"]  # The chunk's tokens on the path to each one.
    cached: Int[Array, "batch time"]  # How much of that path is in the cache.
    kept: Bool[Array, "batch time"]  # The path to the last token.
    slots: int
    rolling: bool

    @classmethod
    def at(cls, positions: Int[Array, "batch time"], slots: int, rolling: bool) -> "Chunk":
        index, far = jnp.arange(positions.shape[1]), jnp.iinfo(jnp.int32).max
        real = jnp.where(positions < 0, far, positions)
        # A token is on the path to a later one unless something between them steps back over it.
        between = jax.lax.cummin(jnp.where(index[:, None] > index, real[:, :, None], far), 1)
        follows = (index[:, None] >= index) & (between > positions[:, None, :])
        kept = follows[:, -1] & (positions >= 0)
        return cls(positions, follows, jax.lax.cummin(positions, 1), kept, slots, rolling)


class Cache(nn.Module):
    """Of one layer."""

    chunk: Chunk
    kernels: Kernels
    window: int | None

    @property
    def size(self) -> int:
        slots = self.chunk.slots
        return min(slots, self.window) if self.window and self.chunk.rolling else slots

    def earlier(self, x: Heads) -> Heads:
        """What each token's predecessor had. The first of a text gets zeros."""
        before = self.chunk.positions - 1
        is_parent = self.chunk.follows & (self.chunk.positions[:, None] == before[..., None])
        here = jnp.take_along_axis(x, is_parent.argmax(-1)[:, None, :, None], 2)
        slots = (before % self.size)[:, None, :, None]
        past = jnp.take_along_axis(self._held("earlier", x), slots, 2)
        self._store("earlier", x, after=past)
        found = jnp.where(is_parent.any(-1)[:, None, :, None], here, past)
        return jnp.where(before[:, None, :, None] >= 0, found, 0)

    def attend(self, query: Heads, key: Heads, value: Heads) -> Heads:
        """Attention over the cache and the chunk, which stay apart so that neither is copied."""
        chunk, einsum, (batch, key_heads, time, dim) = self.chunk, self.kernels.einsum, key.shape
        last = chunk.cached[..., None] - 1
        held = last - (last - jnp.arange(self.size)) % self.size  # The position in each slot.
        grouped = query.reshape(batch * key_heads, -1, dim) * dim**-0.5

        def stack(x: Heads) -> Array:
            return x.reshape(batch * key_heads, -1, dim)

        def scores(keys: Heads, positions: Array, seen: Array) -> Array:
            if self.window:
                seen &= positions > chunk.positions[..., None] - self.window
            raw = einsum("btd,bsd->bts", grouped, stack(keys))
            by_head = raw.reshape(batch, -1, time, raw.shape[-1])
            return jnp.where(seen[:, None], by_head, -jnp.inf).reshape(-1, raw.shape[-1])

        def mix(weights: Array, values: Heads) -> Array:
            stacked = weights.reshape(len(grouped), -1, weights.shape[-1])
            return einsum("bts,bsd->btd", stacked, stack(values)).reshape(-1, dim)

        old = scores(self._held("key", key), held, held >= 0)
        new = scores(key, chunk.positions[:, None], chunk.follows)
        peak = jnp.maximum(old.max(-1), new.max(-1))[:, None]
        old, new = jnp.exp(old - peak), jnp.exp(new - peak)
        mixed = mix(old, self._held("value", value)) + mix(new, value)
        self._store("key", key, after=mixed)
        self._store("value", value, after=mixed)
        return (mixed / (old.sum(-1) + new.sum(-1))[:, None]).reshape(query.shape)

    def _held(self, name: str, x: Heads) -> Float[Array, "batch head slot dim"]:
        batch, heads, _, dim = x.shape
        return self.get_variable("cache", name, jnp.zeros((batch, heads, self.size, dim)))

    def _store(self, name: str, x: Heads, after: Array) -> None:
        """Keep the chunk's path. Unless the write needs what was read, XLA copies the cache."""
        (batch, heads, _, _), positions = x.shape, self.chunk.positions
        last = jnp.where(self.chunk.kept, positions, -1).max(-1, keepdims=True)
        stored = self.chunk.kept & (positions > last - self.size)
        slots = jnp.where(stored, positions % self.size, self.size)
        places = jnp.arange(batch)[:, None, None], jnp.arange(heads)[:, None], slots[:, None]
        x = x + 0 * after.ravel()[0]
        self.put_variable("cache", name, self._held(name, x).at[places].set(x, mode="drop"))
