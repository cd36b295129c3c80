"""A config.json of `transformers` as a `ModelConfig`, and back.

Reading takes each key that it understands. Any other that is switched on is refused by name.
"""

import re
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from lab.errors import InputError
from lab.model import families
from lab.model.config import ModelConfig
from lab.model.families import PROJECTIONS, Activation, Family


class Kind(NamedTuple):
    family: Family
    architecture: str
    keys: dict[str, str]  # Theirs, for the fields of a config and of its family.
    defaults: dict[str, Any]  # What `transformers` takes for a missing key, if the family differs.


_SHORT = {"width": "n_embd", "depth": "n_layer", "heads": "n_head", "context": "n_positions"}
_SHORT |= {"epsilon": "layer_norm_epsilon"}
_GPT2 = _SHORT | {"hidden": "n_inner", "activation": "activation_function"}
_LONG = {"width": "hidden_size", "depth": "num_hidden_layers", "heads": "num_attention_heads"}
_LONG |= {"context": "max_position_embeddings", "hidden": "intermediate_size"}
_NEO = _GPT2 | _LONG | {"depth": "num_layers", "heads": "num_heads", "window": "window_size"}
_NEOX = _LONG | {"activation": "hidden_act", "epsilon": "layer_norm_eps"}
_LLAMA = _NEOX | {"epsilon": "rms_norm_eps", "kv_heads": "num_key_value_heads"}
_SHARED = {"vocab_size": "vocab_size", "tied": "tie_word_embeddings"}

KINDS = {
    "openai-gpt": Kind(families.GPT1, "OpenAIGPTLMHeadModel", _SHORT | {"activation": "afn"}, {}),
    "gpt2": Kind(families.GPT2, "GPT2LMHeadModel", _GPT2, {}),
    "gpt_neo": Kind(families.GPT3, "GPTNeoForCausalLM", _NEO, {"window_size": 256}),
    "gptj": Kind(families.GPTJ, "GPTJForCausalLM", _GPT2, {}),
    "gpt_neox": Kind(families.NEOX, "GPTNeoXForCausalLM", _NEOX, {}),
    "llama": Kind(families.LLAMA, "LlamaForCausalLM", _LLAMA, {"rms_norm_eps": 1e-6}),
    "mistral": Kind(
        families.MISTRAL,
        "MistralForCausalLM",
        _LLAMA | {"window": "sliding_window"},
        {"rms_norm_eps": 1e-6, "sliding_window": 4096, "num_key_value_heads": 8},
    ),
}
ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh"], "gelu_tanh"),
    **{"gelu": "gelu", "relu": "relu", "relu2": "relu2", "silu": "silu", "swish": "silu"},
}
GPT1_ACTIVATIONS: dict[str, Activation] = {"gelu": "gelu_tanh", "relu": "relu", "silu": "silu"}
# Keys of training, generation, other heads and bookkeeping, which change no logit.
HARMLESS = re.compile(
    r"_.*|.*(drop|dropout|_token_id|_version|dtype|_penalty)|summary_.*|output_.*"
    r"|is_llama_config|transformers.js_config|(max|min)_length"
    r"|architectures|initializer_range|use_cache|n_ctx|task_specific_params|id2label|label2id"
    r"|num_labels|gradient_checkpointing|pretraining_tp|reorder_and_upcast_attn|tokenizer_class"
    r"|predict_special_tokens|return_dict|do_sample|temperature|top_[kp]|typical_p|num_beam.*"
    r"|num_return_sequences|is_decoder|problem_type|rotary"
)
OF_THE_FAMILY = {"activation", "epsilon", "tied"}
MOST_LAYERS = 1024


def kind_of(family: Family) -> str:
    names = {kind.family.name: name for name, kind in KINDS.items()}
    if family.name not in names:
        raise InputError(
            f"transformers has no model of the {family.name} family. Train with a model.family "
            f"that it has: {', '.join(names)}."
        )
    return names[family.name]


def read(published: dict[str, Any]) -> ModelConfig:
    name = str(published.get("model_type"))
    if name not in KINDS:
        raise InputError(f'model_type is "{name}". These are implemented: {", ".join(KINDS)}.')
    kind = KINDS[name]
    left = kind.defaults | published
    del left["model_type"]
    keys = _SHARED | kind.keys
    values = {ours: x for ours, key in keys.items() if (x := left.pop(key, None)) is not None}
    if "activation" in values:
        known = GPT1_ACTIVATIONS if name == "openai-gpt" else ACTIVATIONS
        if (given := str(values["activation"])) not in known:
            raise _refusal(keys["activation"], given)
        values["activation"] = known[given]
    choices = {key: values.pop(key) for key in list(values) if key in OF_THE_FAMILY}
    for ours in {"vocab_size", "context", "width", "depth", "heads", *values}:
        most = MOST_LAYERS if ours == "depth" else 1 << 30
        if not (isinstance(values.get(ours), int) and 0 < values[ours] <= most):
            raise InputError(f"{keys[ours]} must be a whole number from 1 to {most:,}.")
    config = ModelConfig(**values)
    if config.width % config.heads or config.heads % config.key_heads:
        raise InputError(f"{keys['heads']} does not fit the width, or the key heads.")

    choices |= _particulars(name, left, config)
    for key, only in {"scale_attn_weights": True, "head_dim": config.head_dim}.items():
        if (value := left.pop(key, None)) not in (None, only):
            raise _refusal(key, value)
    for key, value in left.items():
        if value and not HARMLESS.fullmatch(key):
            raise _refusal(key, value)
    return replace(config, family=replace(kind.family, **choices))


def write(config: ModelConfig) -> dict[str, Any]:
    family, name = config.family, kind_of(config.family)
    known = GPT1_ACTIVATIONS if name == "openai-gpt" else ACTIVATIONS
    values = _spelt_out(config)
    if family.activation not in known.values() or not config.depth:
        raise InputError(f"The {name} of transformers cannot have this model's layers.")
    values["activation"] = next(key for key in known if known[key] == family.activation)
    published: dict[str, Any] = {"model_type": name, "architectures": [KINDS[name].architecture]}
    published |= {key: values[ours] for ours, key in (_SHARED | KINDS[name].keys).items()}
    match name:
        case "gpt_neo":
            layers = (["global", "local"] * config.depth)[: config.depth]
            published["attention_types"] = [[layers, 1]]
            published["window_size"] = config.window or config.context
        case "gptj":
            published["rotary_dim"] = config.rotary_dim
        case "gpt_neox":
            published["rotary_pct"] = values["rotary"]
            published["rotary_emb_base"] = family.rotary_base
            published["use_parallel_residual"] = family.block == "parallel"
            published["attention_bias"] = "query" in family.biased
        case "llama" | "mistral":
            published["rope_theta"] = family.rotary_base
            published |= {"attention_bias": True} if "query" in family.biased else {}
            published |= {"mlp_bias": True} if "up" in family.biased else {}
    wanted, kept = _spelt_out(config), _spelt_out(read(published))
    if lost := [key for key in wanted if wanted[key] != kept[key]]:
        raise InputError(f"The {name} of transformers cannot have this model's {lost[0]}.")
    return published


def _particulars(name: str, left: dict[str, Any], config: ModelConfig) -> dict[str, Any]:
    """The choices that only some kinds have. It takes their keys out of `left`."""
    match name:
        case "gpt_neo":
            groups = left.pop("attention_types", [[["global", "local"], config.depth]])
            left.pop("attention_layers", None)  # The same, spelt out.
            layers = [x for kinds, n in groups for x in kinds * min(n, MOST_LAYERS)][: config.depth]
            if layers != (["global", "local"] * config.depth)[: config.depth]:
                raise _refusal("attention_types", groups)
        case "gptj":
            return {"rotary": (left.pop("rotary_dim", 64) or config.head_dim) / config.head_dim}
        case "gpt_neox":
            rope = _rope(left, left.pop("rotary_emb_base", 10_000), left.pop("rotary_pct", 0.25))
            if int(rope["rotary"] * config.head_dim) % 2:
                raise _refusal("rotary_pct", rope["rotary"])
            return rope | {
                "block": "parallel" if left.pop("use_parallel_residual", True) else "pre-norm",
                "biased": (*PROJECTIONS * left.pop("attention_bias", True), "up", "down"),
            }
        case "llama" | "mistral":
            rope = _rope(left, 10_000, 1.0)
            if rope["rotary"] != 1:
                raise _refusal("partial_rotary_factor", rope["rotary"])
            if name == "llama":
                biased = PROJECTIONS * left.pop("attention_bias", False)
                rope["biased"] = biased + ("up", "gate", "down") * left.pop("mlp_bias", False)
            return rope
    return {}


def _rope(left: dict[str, Any], base: float, share: float) -> dict[str, Any]:
    """Version 5 of `transformers` gathers in one table what earlier ones keep apart."""
    table = dict(left.pop("rope_parameters", None) or {})
    base = table.pop("rope_theta", left.pop("rope_theta", base))
    share = table.pop("partial_rotary_factor", left.pop("partial_rotary_factor", share))
    if table and table != {"rope_type": "default"}:
        raise _refusal("rope_parameters (rope_scaling)", table)
    return {"rotary_base": float(base), "rotary": share}


def _spelt_out(config: ModelConfig) -> dict[str, Any]:
    """Every choice that changes a logit, in one form."""
    values = asdict(config)
    values = values.pop("family") | values
    del values["own_counts"]
    window = next((size for size in config.windows if size and size < config.context), None)
    values |= {"hidden": config.hidden_dim, "kv_heads": config.key_heads, "window": window}
    return values | {"rotary": config.rotary_dim / config.head_dim}


def _refusal(key: str, value: Any) -> InputError:
    return InputError(f"{key} is {repr(value)[:200]}, which scalelab does not implement.")
