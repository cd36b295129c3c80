"""Which column of a table holds what, and in what unit, under the names that people use."""

import json
import re
from collections.abc import Mapping, Sequence

from analysis.counts import SUFFIXES
from analysis.errors import TableError

COUNTS = ("params", "tokens", "flops")
_NUMBER_OF = "(n|num|numberof|total|totaltrain(ing)?|train(ing|able|ed)?|model|dataset|data)?"
# Patterns for a name without its spaces and marks. One is tried only if those before it find none.
NAMES = {
    "params": [
        "params",
        f"({_NUMBER_OF}|nonembed(ding)?)param(eter)?s?(count)?|modelsize",
        "n|size",
    ],
    "tokens": ["tokens", f"{_NUMBER_OF}tokens?(count|seen|trained)?|data(set)?size", "d|data"],
    "flops": ["flops", f"{_NUMBER_OF}(flops?|compute)(budget|count|flops?)?", "c|budget"],
    "loss": [".*loss|(val(idation)?|eval|test)?(nll|ce|xent|crossentropy)", "loss.*", "l"],
    "unique_tokens": ["uniquetokens", "u"],
    "rung": ["rung", "name", "(model|run)(name|id)?"],
    "seed": ["seed"],
    "role": ["role"],
    "status": ["status"],
    "variant": ["variant", "setup|recipe|method|experiment|condition|optimi[sz]er|arch(itecture)?"],
    "seconds": ["(device|gpu|tpu|chip)seconds", "seconds"],
    "bits_per_byte": ["(val(idation)?|eval)?(bitsperbyte|bpb)"],
    "edge": ["edge"],
}
UNITS: dict[str, float] = {
    **{suffix: unit for suffix, unit in SUFFIXES.items() if suffix},
    **{"thousand": 1e3, "million": 1e6, "billion": 1e9, "bn": 1e9, "trillion": 1e12},
    **{"gflop": 1e9, "tflop": 1e12, "pflop": 1e15, "eflop": 1e18, "pfday": 8.64e19},
    **{f"1e{power}": 10.0**power for power in range(1, 31)},
}


def quote(text: str) -> str:
    """A user's text for a message: short, and with nothing in it that a terminal would obey."""
    return json.dumps(text[:60], ensure_ascii=not text.isprintable())


def split_name(header: str) -> tuple[str, float]:
    """The name and the unit in a header such as "Params (M)" or "tokens_billions"."""
    text = header.lower().replace("pf-", "pf")
    words, unit = re.findall(r"[^\W_]+", text), 1.0
    if len(words) > 1 and (found := UNITS.get(words[-1].removesuffix("s"))):
        text, unit = re.sub(r"[\W_]in[\W_]*$", "", text[: text.rindex(words[-1])]), found
    return re.sub(r"[(\[].*|[\W_]", "", text), unit


def candidates(header: Sequence[str], role: str, named: Mapping[str, str]) -> list[int]:
    """The columns that could hold a role. `named` gives some roles their headers."""
    if role in named:
        return matching(header, named[role])
    taken = {place for name in named.values() for place in matching(header, name)}
    names = {place: split_name(name)[0] for place, name in enumerate(header) if place not in taken}
    for pattern in NAMES[role]:
        if found := [place for place, name in names.items() if re.fullmatch(pattern, name)]:
            return found
    return []


def known(named: Mapping[str, str], header: Sequence[str]) -> int:
    """How many of a header's columns hold a count or the loss."""
    found = [candidates(header, role, named) for role in (*COUNTS, "loss")]
    return len({places[0] for places in found if places})


def matching(header: Sequence[str], name: str) -> list[int]:
    """The columns called `name`: exactly, or else in another letter case."""
    exact = [place for place, other in enumerate(header) if other == name]
    return exact or [place for place, other in enumerate(header) if other.lower() == name.lower()]


def assign(
    header: Sequence[str], named: Mapping[str, str], with_loss: bool, source: str
) -> dict[str, int]:
    """The column of each role that the table has."""
    listed = ", ".join(map(quote, filter(None, header[:20])))
    for role, name in named.items():
        if role not in NAMES:
            raise TableError(f"--column: {quote(role)} is not one of {', '.join(NAMES)}.")
        if not matching(header, name):
            raise TableError(f"{source}: no column is called {quote(name)}. It has {listed}.")
    found = {role: candidates(header, role, named) for role in NAMES}
    if not with_loss:
        del found["loss"]
    for role, places in found.items():
        if len(places) > 1 and role in (*COUNTS, "loss", "unique_tokens"):
            names = " and ".join(quote(header[place]) for place in places)
            raise TableError(
                f"{source}: {names} could each be the {role}. Choose one with --column {role}=NAME."
            )
    missing = [role for role in COUNTS if not found[role]]
    if len(missing) > 1 or found.get("loss") == []:
        role = missing[0] if len(missing) > 1 else "loss"
        raise TableError(
            f"{source}: no column for {role} among {listed}. A table needs two of params, tokens "
            f"and flops{', and the loss' * with_loss}. Name one with --column {role}=NAME."
        )
    return {role: places[0] for role, places in found.items() if places}
