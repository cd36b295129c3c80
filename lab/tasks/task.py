"""A task, and the examples that come before each of its items."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from lab.errors import InputError


class Item(NamedTuple):
    prompt: str  # With any space that comes before the answer.
    answers: tuple[str, ...]  # The choices, or else the answers that count as right.
    right: tuple[int, ...] = (0,)

    @property
    def solved(self) -> str:
        return self.prompt + self.answers[self.right[0]]


@dataclass(frozen=True)
class Task:
    name: str
    # What counts: the likeliest choice, the first choice at every token, or what the model writes.
    kind: Literal["choice", "greedy", "generated", "preference"]  # The last is a choice of two.
    items: tuple[Item, ...]
    description: str = ""  # With what parts it from the first example.
    separator: str = "\n\n"
    stop: str = "\n"  # These two find the answer in what is written.
    pattern: str | None = None

    def check_shots(self, shots: int, apart: int = 1) -> None:
        """`apart` is how many items a draw must avoid."""
        repeats = Counter(item.prompt for item in self.items).most_common(apart)
        if shots > (most := len(self.items) - sum(count for _, count in repeats)):
            raise InputError(
                f"{self.name}: it has items for {most:,} examples at most, since none is among its "
                f"own, and {shots:,} were asked for."
            )

    def examples(
        self, index: int, shots: int, seed: int = 0, share: int = 1, apart: bool = False
    ) -> list[Item]:
        """Others, from the whole task. Fewer shots take the last of those that more shots take.

        Each run of `share` items has one draw. With `apart`, it avoids all of that run.
        """
        first = index - index % share
        run = self.items[first : first + share] if apart else [self.items[index]]
        avoided, chance = {item.prompt for item in run}, random.Random(f"{seed} {index // share}")
        taken: dict[int, Item] = {}
        for turn in itertools.count(1):
            if len(taken) == shots:
                break
            if turn == len(self.items):  # It might never end.
                self.check_shots(shots, len(run))
            if self.items[drawn := int(chance.random() * len(self.items))].prompt not in avoided:
                taken[drawn] = self.items[drawn]
        return list(taken.values())[::-1]
