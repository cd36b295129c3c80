"""The one transformer, and the three kernels behind which back ends differ."""
