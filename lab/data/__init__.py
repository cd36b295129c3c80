"""From files of text to batches: sources are read, split, tokenized and stored as a corpus."""
