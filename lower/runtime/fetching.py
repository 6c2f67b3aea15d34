"""Waiting for a result, and reading a small one on the host as soon as it is there."""

import os
from time import perf_counter
from typing import Any

import numpy as np

from ir.values import Array

_POLLING_SECONDS = 100e-6
_let_others_run = getattr(os, "sched_yield", lambda: None)  # XLA's thread may be waiting for this very core.


def wait_for(array: Array) -> None:
    """A thread that blocks takes longer to wake than a small program takes to run, so this first polls for a moment."""
    if type(array) is np.ndarray:
        return
    if not array.is_ready():
        deadline = perf_counter() + _POLLING_SECONDS
        while not array.is_ready() and perf_counter() < deadline:
            _let_others_run()
    array.block_until_ready()  # A failed run is ready too, and only this raises its error.


def fetch(array: Array) -> np.ndarray[Any, Any]:
    """A read-only NumPy view or copy."""
    wait_for(array)
    try:
        return np.asarray(memoryview(array))
    except (BufferError, TypeError, ValueError):  # It lies on an accelerator or on several devices.
        return np.asarray(array)
