"""Turns text into batches and trains transformers on them. Knows nothing of laws or plots."""
