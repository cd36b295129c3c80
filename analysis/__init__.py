"""Turns a table of runs into laws, forecasts, figures and a report. Needs no JAX."""
