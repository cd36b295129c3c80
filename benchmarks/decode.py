"""Greedy decoding beside `generate` of transformers, with the same weights, both in float32.

    python -m benchmarks.decode [MODEL]...

It times two rungs of the quick start, with random weights, and then each MODEL, such as gpt2.
Both go from a prompt to text, and must write the same. Contestants take turns. Run nothing else.
"""

import sys
import tempfile
from dataclasses import replace

import jax
import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

from benchmarks import contest
from lab import infer
from lab.data.tokenizer import SentencePiece
from lab.model.config import ModelConfig
from lab.model.families import LLAMA, OWN
from lab.model.trained import Model
from lab.train import machine
from lab.train.placement import abstract_weights

PROMPT = "The history of the telescope begins"
TOKENS, ROUNDS = 100, 3
RUNGS = [ModelConfig(1024, 128, width, 2, 1, family=LLAMA) for width in (64, 128)]


def random_rung(config: ModelConfig) -> Model:
    chance = np.random.default_rng(0)
    words = " ".join("".join(chance.choice([*"etaoinshrdlu"], 5)) for _ in range(600))

    def fill(x: jax.ShapeDtypeStruct) -> jax.Array:
        return jax.device_put(chance.normal(x.ndim == 1, 0.1, x.shape).astype("f4"), x.sharding)

    params = jax.tree.map(fill, abstract_weights(config, None))
    params["head"] = params["head"].at[:, :258].set(0)  # So that it writes no end, nor bytes.
    return Model(config, params, SentencePiece.train([words], config.vocab_size))


def race(label: str, name: str, batch: int, others: dict[str, Model]) -> None:
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    peer = AutoModelForCausalLM.from_pretrained(name, dtype="float32", device_map=device)
    tokenizer, prompts = AutoTokenizer.from_pretrained(name), [PROMPT] * batch
    models = {label: infer.load_model(name)} | others

    def theirs() -> list[str]:
        inputs = tokenizer(prompts, return_tensors="pt").to(device)
        tokens = peer.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)
        return list(tokenizer.batch_decode(tokens[:, -TOKENS:]))

    def ours(model: Model) -> list[str]:
        return infer.generate(model, prompts, infer.Sampler(TOKENS, temperature=0))

    def our_run(model: Model) -> contest.Run:
        return lambda: TOKENS * len(ours(model))

    if ours(models[label]) != theirs():
        raise SystemExit(f"{label}: the texts differ.")
    runs = {key: [our_run(model)] for key, model in models.items()}
    speeds = contest.speeds(runs | {"peer": [lambda: TOKENS * len(theirs())]}, ROUNDS)
    for key in models:
        ratios = speeds[key] / speeds["peer"]
        print(
            f"| {key} | {batch} | {np.median(speeds['peer']):,.0f} | {np.median(speeds[key]):,.0f} "
            f"| {np.median(ratios):.2f}× ({ratios.min():.1f} to {ratios.max():.1f}) |"
        )


def main() -> None:
    machine.configure()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    print(f"{machine.detect()}\n\n| Model | Prompts | transformers | scalelab | Ratio |")
    for rung in RUNGS:
        with tempfile.TemporaryDirectory() as folder:
            infer.export(random_rung(rung), folder)
            own = {f"{rung.name}, own family": random_rung(replace(rung, family=OWN))}
            race(f"{rung.name}, llama", folder, 1, own)
    for name in sys.argv[1:]:
        for batch in (1, 8):
            race(name, name, batch, {})


if __name__ == "__main__":
    main()
