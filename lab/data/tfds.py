"""The training split of a data set of tensorflow-datasets, in slices that can be read apart."""

import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from lab import files
from lab.data.formats import choose_field
from lab.data.pieces import Piece, Shard, cut
from lab.errors import InputError

SPLIT = "train"
SLICES = 64
READ_RECORDS = 256


def shards(name: str, field: str) -> list[Shard]:
    """`name` is a folder that holds a prepared data set, or a name such as `lm1b` or `c4/en`."""
    if not importlib.util.find_spec("tensorflow_datasets"):
        raise InputError(f"tfds:{name}: install scalelab with its tfds extra, as '.[tfds]'.")
    try:
        builder = _builder(name)
        info = builder.info
        field = choose_field(field, info.features.keys())
        feature = info.features[field]
    except Exception as error:  # TFDS has no base class for its errors.
        raise InputError(f"tfds:{name}: {str(error).strip().splitlines()[0]}") from error
    if SPLIT not in info.splits:
        raise InputError(f"tfds:{name}: no {SPLIT} split, but only {', '.join(info.splits)}.")
    if feature.shape != () or np.dtype(feature.np_dtype).kind not in "OSU":
        raise InputError(f'tfds:{name}: "{field}" is not text. Name another in data.text_field.')
    random_access = info.file_format.value == "array_record"
    if not random_access and not importlib.util.find_spec("tensorflow"):
        raise InputError(
            f"tfds:{name}: its files are {info.file_format.value}, which needs TensorFlow. Install "
            "that, or build the data set with --file_format=array_record."
        )

    def read(start: int, stop: int) -> Iterator[Piece]:
        for record in (_by_index if random_access else _in_order)(builder, start, stop):
            yield from cut([record[field].decode(errors="replace")])

    split = info.splits[SPLIT]
    stamp = f"{builder.data_dir} {split.num_bytes} {field}"
    edges = sorted({split.num_examples * n // SLICES for n in range(SLICES + 1)})
    return [
        Shard(f"{info.name}[{start}:{stop}]", stop - start, stamp, partial(read, start, stop))
        for start, stop in pairwise(edges)
    ]


def _builder(name: str) -> Any:
    import tensorflow_datasets as tfds

    if (folder := files.typed(name)).joinpath("dataset_info.json").is_file():
        return tfds.builder_from_directory(folder)
    # What is on disk opens without a word to the network.
    with suppress(tfds.core.DatasetNotFoundError):
        return tfds.core.read_only_builder.builder_from_files(name)
    builder = tfds.builder(name, file_format="array_record")
    builder.download_and_prepare()
    return builder


def _by_index(builder: Any, start: int, stop: int) -> Iterable[Any]:
    records = builder.as_data_source(SPLIT)
    for first in range(start, stop, READ_RECORDS):
        yield from records.__getitems__(range(first, min(stop, first + READ_RECORDS)))


def _in_order(builder: Any, start: int, stop: int) -> Iterable[Any]:
    return builder.as_dataset(f"{SPLIT}[{start}:{stop}]").as_numpy_iterator()
