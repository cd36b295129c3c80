"""The studies, their specs and the command line: where `lab` meets `analysis`."""
