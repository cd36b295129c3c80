import json
import pickle

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from lab.errors import InputError
from lab.infer import Sampler, export, generate, load_model
from lab.model.families import FAMILIES
from lab.pretrained import vocabulary
from lab.train.mesh import Layout
from tests.support import prose, random_model


@pytest.fixture
def folder(corpus, tmp_path):
    export(random_model(corpus.tokenizer, "llama"), tmp_path / "model")
    return tmp_path / "model"


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("family", list(FAMILIES)[1:])
def test_a_model_comes_back_from_its_export(corpus, tmp_path, family):
    model = random_model(corpus.tokenizer, family)
    export(model, tmp_path)
    jax.tree.map(np.testing.assert_allclose, load_model(tmp_path).params, model.params)


@pytest.fixture(scope="module")
def published(corpus):
    return vocabulary.publish(corpus.tokenizer)


@given(st.text(), st.integers(0, 99))
def test_an_exported_tokenizer_gives_the_same_tokens(corpus, published, text, seed):
    text += prose(80, seed) + "  ▁"
    tokens = published.encode(text).ids
    assert tokens == corpus.tokenizer.encode([text])[0].tolist()
    assert published.decode(tokens) == text


def test_weights_load_straight_onto_a_mesh(folder):
    sharded = load_model(folder, Layout(2, 2, 2).mesh(jax.devices()))
    assert sharded.params["head"].addressable_shards[0].data.shape == (8, 152)
    greedy = Sampler(8, temperature=0)
    assert generate(sharded, ["a b"], greedy) == generate(load_model(folder), ["a b"], greedy)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "rope_scaling"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_parameters"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_act": "mish"}, "hidden_act"),
        ({"head_dim": 8}, "head_dim"),
        ({"logit_softcap": 30}, "logit_softcap"),
        ({"model_type": "bert"}, "bert"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"num_hidden_layers": 3}, r"layers\.2.* is missing"),
        ({"num_hidden_layers": 1}, r"layers\.1.* has no place"),
        ({"vocab_size": 300}, "has a shape"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(folder, changes, named):
    edit(folder / "config.json", **changes)
    with pytest.raises(InputError, match=named):
        load_model(folder)


def test_shards_in_bfloat16_are_read(folder):
    whole, tensors = load_model(folder), load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"part{n % 2}.safetensors" for n, name in enumerate(tensors)}
    for file in set(places.values()):
        part = {name: x.astype("bfloat16") for name, x in tensors.items() if places[name] == file}
        save_file(part, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    rounded = jax.tree.map(lambda x: np.asarray(x).astype("bfloat16").astype("f4"), whole.params)
    jax.tree.map(np.testing.assert_array_equal, load_model(folder).params, rounded)
    (folder / "part1.safetensors").unlink()
    with pytest.raises(InputError, match=r"part1\.safetensors is missing"):
        load_model(folder)


def test_truncated_and_pickled_weights_are_refused(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        load_model(folder)
    weights.rename(folder / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    with pytest.raises(InputError, match="pickle"):
        load_model(folder)


def test_an_export_loses_nothing(corpus, folder, tmp_path):
    with pytest.raises(InputError, match="not empty"):
        export(load_model(folder), folder)
    for family, shape, named in [
        ("gpt2", {"kv_heads": 1}, "kv_heads"),
        ("llama", {"window": 4}, "window"),
        ("scalelab", {}, "no model of the scalelab family"),
    ]:
        with pytest.raises(InputError, match=named):
            export(random_model(corpus.tokenizer, family, **shape), tmp_path / "other")
    assert list(tmp_path.iterdir()) == [folder]
