"""Compiling for a GPU or a TPU that is not there."""
