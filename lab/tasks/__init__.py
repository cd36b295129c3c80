"""Tasks with examples in the prompt, and the scores of models on them."""
