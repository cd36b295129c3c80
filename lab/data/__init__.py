"""From files of text to batches: sources, split, tokenizer, corpus, batches, in that order."""
