"""Reads and writes the folders of published models, as Hugging Face stores them."""
