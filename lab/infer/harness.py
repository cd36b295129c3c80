"""Our models in lm-evaluation-harness, which this module needs. Importing it registers them."""

from pathlib import Path
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.api.registry import register_model

from lab import infer
from lab.infer.reader import tokenize


@register_model("scalelab")
class Harness(LM):
    def __init__(self, pretrained: Path | str, **_: Any) -> None:
        super().__init__()
        self.model = infer.load_model(pretrained)

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        return list(infer.score(self.model, [request.args for request in requests]))

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        return [x.logprob for x in infer.score(self.model, [("", r.args[0]) for r in requests])]

    def generate_until(self, requests: list[Instance]) -> list[str]:
        return [self._continue(n, *request.args) for n, request in enumerate(requests)]

    def _continue(self, seed: int, prompt: str, options: dict[str, Any]) -> str:
        model, count = self.model, options.get("max_gen_toks", 256)
        room = max(model.config.context - count, model.config.context // 2)
        if len(tokens := tokenize(model, [prompt])[0]) > room:
            prompt = model.tokenizer.decode(tokens[-room:])
        heat = options.get("temperature", 0.0) if options.get("do_sample", True) else 0.0
        cuts = {name: options[name] for name in ("top_k", "top_p") if name in options}
        sampler = infer.Sampler(count, heat, **cuts, seed=seed, stop=options.get("until") or ())
        return infer.generate(model, [prompt], sampler)[0]
