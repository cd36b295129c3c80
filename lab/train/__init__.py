"""The one training step, and the units of work that run it and can be resumed."""
