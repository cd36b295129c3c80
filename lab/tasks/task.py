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
    kind: Literal["choice", "greedy", "generated"]
    items: tuple[Item, ...]
    description: str = ""  # With what parts it from the first example.
    separator: str = "\n\n"
    stop: str = "\n"  # These two find the answer in what is written.
    pattern: str | None = None

    def check_shots(self, shots: int) -> None:
        most = len(self.items) - max(Counter(x.prompt for x in self.items).values())
        if shots > most:
            raise InputError(
                f"{self.name}: it has items for {most:,} examples at most, since none is among its "
                f"own, and {shots:,} were asked for."
            )

    def examples(self, index: int, shots: int, seed: int = 0, share: int = 1) -> list[Item]:
        """Others, from the whole task. Fewer shots take the last of those that more shots take.

        Each run of `share` items has one draw.
        """
        chance, taken = random.Random(f"{seed} {index // share}"), dict[int, Item]()
        draws = (int(chance.random() * len(self.items)) for _ in itertools.count())
        while len(taken) < shots:
            if (other := self.items[drawn := next(draws)]).prompt != self.items[index].prompt:
                taken[drawn] = other
        return list(taken.values())[::-1]
