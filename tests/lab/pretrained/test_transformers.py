"""Against `transformers`, which these tests import only when they run."""

import numpy as np
import pytest

from lab.infer import Sampler, export, generate, load_model, next_tokens
from lab.pretrained import vocabulary
from tests.support import plain_logits, random_model

pytestmark = pytest.mark.external

TOKENS = np.random.default_rng(0).integers(300, size=80).tolist()
SHAPE = {"vocab_size": 304, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SHAPE |= {"max_position_embeddings": 80}
WIDE = {"intermediate_size": 40}


def their_logits(model):
    import torch

    with torch.no_grad():
        return model.eval()(torch.tensor([TOKENS])).logits[0].numpy()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("openai-gpt", {}),
        ("gpt2", {}),
        ("gpt2", {"n_inner": 40, "tie_word_embeddings": False, "activation_function": "relu"}),
        (
            "gpt_neo",
            {"attention_types": [[["global", "local"], 1]], "num_layers": 2, "window_size": 7},
        ),
        ("gptj", {"rotary_dim": 8}),
        ("gpt_neox", WIDE),
        (
            "gpt_neox",
            WIDE | {"use_parallel_residual": False, "rotary_pct": 0.5, "attention_bias": False},
        ),
        ("llama", WIDE | {"num_key_value_heads": 1, "rope_theta": 500.0}),
        ("llama", WIDE | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("mistral", WIDE | {"num_key_value_heads": 1, "sliding_window": 7}),
        ("mistral", WIDE | {"num_key_value_heads": 2, "sliding_window": None}),
    ],
)
def test_logits_match_after_import_and_after_export(corpus, tmp_path, kind, options):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    theirs = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SHAPE, **options))
    for weight in theirs.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    theirs.save_pretrained(tmp_path / "in", max_shard_size="30KB")
    vocabulary.publish(corpus.tokenizer).save(str(tmp_path / "in/tokenizer.json"))
    ours, expected = load_model(tmp_path / "in"), their_logits(theirs)
    assert ours.config.total_params == theirs.num_parameters()
    assert np.abs(plain_logits(ours, TOKENS) - expected).max() < 1e-4

    export(ours, tmp_path / "out")
    again = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert np.abs(their_logits(again) - expected).max() < 1e-4


@pytest.mark.parametrize("family", ["gpt1", "gpt2", "gpt3", "gptj", "neox", "llama", "mistral"])
def test_transformers_loads_a_rung_with_its_tokenizer(corpus, tmp_path, family):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    window = 9 if family in ("gpt3", "mistral") else None
    ours = random_model(corpus.tokenizer, family, context=80, window=window)
    export(ours, tmp_path)
    theirs = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert np.abs(their_logits(theirs) - plain_logits(ours, TOKENS)).max() < 1e-4
    tokenizer, text = AutoTokenizer.from_pretrained(tmp_path), vocabulary.PROBE
    assert tokenizer(text).input_ids == corpus.tokenizer.encode([text])[0].tolist()
    assert tokenizer.decode(tokenizer(text).input_ids) == text


@pytest.mark.parametrize("name", ["gpt2", "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M"])
def test_published_models_give_its_greedy_text(name):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    prompt, tokenizer = "The history of the telescope begins", AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(prompt, return_tensors="pt")
    theirs = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    new = theirs.generate(**inputs, max_new_tokens=50, do_sample=False)[0, len(inputs[0]) :]
    ours = load_model(name.rpartition("/")[2])
    assert len(new) == 50
    assert generate(ours, [prompt], Sampler(50, temperature=0)) == [tokenizer.decode(new)]
    if name == "gpt2":
        for text, first in [("who are you?", 8727), ("Who are you?", 8241)]:
            ids = [token.id for token in next_tokens(ours, text)[0]]
            assert ids == [first, 389, 345, 30] == tokenizer(text).input_ids
