"""A small data set is built on disk, and nothing may open a socket."""

import importlib.util
import socket
from typing import ClassVar

import numpy as np
import pytest

from lab.errors import InputError
from tests.support import corpus_of, prose, read_documents

pytestmark = pytest.mark.external
TEXTS = [prose(1500, seed) + "é" for seed in range(100)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("socket", "getaddrinfo"):
            importlib.import_module("ssl")  # It subclasses the real one.
            patch.setattr(
                socket, name, lambda *_, **__: pytest.fail("TFDS reached for the network")
            )
        patch.setenv("TFDS_DATA_DIR", str(root := tmp_path_factory.mktemp("tfds")))
        import tensorflow_datasets as tfds

        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

        class Tales(tfds.core.GeneratorBasedBuilder, skip_registration=True):
            VERSION = tfds.core.Version("1.0.0")
            RELEASE_NOTES: ClassVar = {}
            name = "tales"

            def _info(self):
                features = {
                    "book_text": tfds.features.Text(),
                    "year": tfds.features.Scalar(np.int32),
                }
                features = tfds.features.FeaturesDict(features)
                return tfds.core.DatasetInfo(builder=self, features=features)

            def _split_generators(self, downloads):
                return {"train": self._generate_examples()}

            def _generate_examples(self):
                return enumerate({"book_text": text, "year": 1900} for text in TEXTS)

        builder = Tales(data_dir=root, file_format="array_record")
        builder.download_and_prepare()
        yield builder.data_path


def test_array_records_read_by_name_or_folder_without_tensorflow(folder):
    assert importlib.util.find_spec("tensorflow") is None
    for name in ("tales", "tales:1.0.0", folder):
        assert sorted(read_documents(f"tfds:{name}", text_field="book_text")) == sorted(TEXTS)


def test_a_wrong_field_is_named_with_the_right_ones(folder):
    with pytest.raises(InputError, match=r'no "text" field \(fields: .*book_text'):
        corpus_of("tfds:tales")
    with pytest.raises(InputError, match="is not text"):
        read_documents("tfds:tales", text_field="year")


def test_tfrecords_ask_for_tensorflow(folder, tmp_path):
    for name in ("dataset_info.json", "features.json"):
        (tmp_path / name).write_text(
            (folder / name).read_text().replace("array_record", "tfrecord")
        )
    with pytest.raises(InputError, match="needs TensorFlow"):
        read_documents(f"tfds:{tmp_path}", text_field="book_text")
