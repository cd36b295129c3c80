"""From the data table of a spec to its corpus. It needs no JAX, so it can run ahead on any host."""

import math
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from experiments import schema
from lab.data import sources, tokenizer
from lab.data.build import Ingredient, Request
from lab.data.corpus import Corpus
from lab.errors import InputError


def request_for(spec: schema.Spec, data: schema.Data, out: Path | None = None) -> Request:
    """For the data of a spec or of its variant, which is judged on the spec's own text."""
    keys = [key for table in spec.variants.values() for key in table]
    tuning = bool(spec.grid) or any(key.partition(".")[0] == "grid" for key in keys)
    request = replace(_request(data, out), tuning=tuning)
    text = {"source", "mixture", "text_field", "max_tokens"}
    if data.model_dump(include=text) == spec.data.model_dump(include=text):
        return request
    return replace(request, home=replace(_request(spec.data, out), tuning=tuning))


def _request(data: schema.Data, out: Path | None) -> Request:
    """Find the sources and any given tokenizer, and read no text yet."""
    given = None if data.tokenizer is None else tokenizer.load(data.tokenizer)

    def find(name: str, text_field: str | None = None) -> sources.Source:
        vocab_size = given.vocab_size if given else None
        return sources.find(name, text_field or data.text_field, out, vocab_size)

    items, total = data.ingredients, sum(item.weight for item in data.ingredients)
    names = [item.name or short_name(item.source) for item in items]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"data.mixture: two sources are called {repeated[0]}. Give each a name.")
    return Request(
        [
            Ingredient(name, item.weight / total, find(item.source, item.text_field))
            for name, item in zip(names, items, strict=True)
        ],
        given.vocab_size if given else data.vocab_size or 0,
        given,
        None if data.validation is None else find(data.validation),
        data.max_tokens or math.inf,
    )


def short_name(source: str) -> str:
    """The last word of a path, without its suffixes."""
    parts = (part.partition(".")[0] for part in reversed(Path(source.rpartition(":")[2]).parts))
    return next(filter(None, ("_".join(re.findall(r"[\w-]+", part)) for part in parts)), "data")


def describe_corpus(data: schema.Data, corpus: Corpus) -> str:
    def tokens(parts: tuple) -> str:
        return f"{sum(part.targets for part in parts):,}"

    lines = [
        f"{data.description}: {tokens(corpus.train)} training and {tokens(corpus.validation)} "
        f"validation tokens, of a vocabulary of {corpus.tokenizer.vocab_size:,}."
    ]
    if data.mixture:
        lines += [f"  {p.weight:6.1%} from {p.name}, which has {p.targets:,}" for p in corpus.train]
    return "\n".join(lines)
