"""Tasks that need no file, most in the manner of Brown et al. 2020, section 3.9."""

import operator
import random
import re
from collections import Counter
from collections.abc import Callable
from functools import cache, partial

from lab.data import sources
from lab.tasks.task import Item, Task

ITEMS = 1000
CLASSES = {
    "K": "horse rabbit tiger wolf sheep mouse eagle whale zebra monkey otter camel lion fox bear "
    "deer goat frog snake shark owl crow badger beaver donkey giraffe leopard lizard moose panda "
    "parrot penguin squirrel turtle",
    "M": "france spain japan brazil canada kenya india norway egypt mexico italy peru poland "
    "sweden greece vietnam nigeria cuba iran ireland germany finland denmark austria belgium "
    "portugal morocco nepal thailand argentina australia colombia hungary iceland",
    "T": "hammer wrench shovel pliers chisel drill axe rake ladder screwdriver scissors knife "
    "crowbar mallet trowel clamp spade hoe sickle needle broom brush anvil lathe scalpel tongs "
    "tweezers hatchet pickaxe spanner stapler wheelbarrow pitchfork hacksaw",
}


def _arithmetic(word: str, operate: Callable[[int, int], int], name: str) -> Task:
    pairs = (divmod(n, 100) for n in random.Random(name).sample(range(100 * 100), ITEMS))
    items = (Item(f"Q: What is {a} {word} {b}?\nA: ", (str(operate(a, b)),)) for a, b in pairs)
    return Task(name, "greedy", tuple(items), "Answer each question with a number.\n\n")


def _spelling(spoil: Callable[[str, random.Random], str], description: str, name: str) -> Task:
    chance = random.Random(name)
    spoilt = ((spoil(word, chance), word) for word in chance.sample(_words(), len(_words())))
    items = [Item(f"{shown} = ", (word,)) for shown, word in spoilt if shown != word]
    return Task(name, "greedy", tuple(items[:ITEMS]), description + "\n\n", "\n")


def _cycled(word: str, chance: random.Random) -> str:
    return word[(cut := chance.randrange(1, len(word))) :] + word[:cut]


def _shuffled(word: str, chance: random.Random) -> str:
    return word[0] + "".join(chance.sample(word[1:-1], len(word) - 2)) + word[-1]


def _with_symbols(word: str, chance: random.Random) -> str:
    return "".join(letter + chance.choice(" .,!?/;:'-") for letter in word[:-1]) + word[-1]


def _label_mapping(name: str) -> Task:
    """Only the examples tell which letter goes with animals, countries and tools."""
    items = [
        Item(f"{word}: ", tuple(CLASSES), (index,))
        for index, words in enumerate(CLASSES.values())
        for word in words.split()
    ]
    random.Random(name).shuffle(items)
    return Task(name, "choice", tuple(items), "Label each word K, M or T by its kind.\n\n", "\n")


@cache
def _words() -> list[str]:
    """The commonest of 5 to 14 letters in the built-in text."""
    text = " ".join(piece.text for piece in sources.find(sources.BUILT_IN).pieces())
    return [
        word for word, _ in Counter(re.findall(r"\b[a-z]{5,14}\b", text)).most_common(2 * ITEMS)
    ]


TASKS: dict[str, Callable[[str], Task]] = {
    "addition": partial(_arithmetic, "plus", operator.add),
    "subtraction": partial(_arithmetic, "minus", operator.sub),
    "multiplication": partial(_arithmetic, "times", operator.mul),
    "cycled_letters": partial(_spelling, _cycled, "Unscramble the letters into a word."),
    "anagrams": partial(_spelling, _shuffled, "Unscramble the letters into a word."),
    "reversed_words": partial(_spelling, lambda word, _: word[::-1], "Spell each word backwards."),
    "symbol_removal": partial(_spelling, _with_symbols, "Remove the symbols from each word."),
    "label_mapping": _label_mapping,
}
