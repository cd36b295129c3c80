"""Loads a model, samples from it, and scores texts with it."""

from lab.infer.generation import generate, next_tokens, stream
from lab.infer.loading import load_model
from lab.infer.sampling import Sampler
from lab.infer.scoring import score
from lab.pretrained.writing import export

__all__ = ["Sampler", "export", "generate", "load_model", "next_tokens", "score", "stream"]
