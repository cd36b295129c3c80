"""Figures that could go into a paper. Marks are measured, lines are fitted, dashes extrapolate."""
