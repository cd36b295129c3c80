"""A command parses its arguments, imports what it needs, calls it and prints."""
