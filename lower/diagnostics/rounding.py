"""Measuring the error that half precision costs a graph."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import ir
from ir.values import Value, leaves_of, to_integers
from ir.values.host import from_host
from lower.calls import compiler
from lower.diagnostics.differences import leaf_places


@dataclass
class LeafError:
    """How one array of the result differs, over all trials."""

    place: str
    is_float: bool
    elements: int = 0
    changed: int = 0
    """Integers and bits that differ, or floats of which one is infinite or NaN and the other is not the same."""
    largest: float = 0
    _squared_error: float = 0
    _squared_size: float = 0

    @property
    def relative(self) -> float:
        """The norm of the error over that of the values."""
        if not self._squared_size:
            return math.inf if self._squared_error else 0.0
        return math.sqrt(self._squared_error / self._squared_size)

    def add(self, exact: Value, rounded: Value) -> None:
        self.elements += math.prod(exact.shape)
        if not self.is_float:
            self.changed += int(np.sum(to_integers(exact) != to_integers(rounded)))
            return
        if exact.dtype.kind == "c":
            exact, rounded = (np.stack([x.real, x.imag]) for x in map(np.asarray, (exact, rounded)))
        a, b = np.asarray(exact, np.float64), np.asarray(rounded, np.float64)
        finite = np.isfinite(a) & np.isfinite(b)
        self.changed += int(np.sum(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))))
        error = a[finite] - b[finite]
        self.largest = max(self.largest, float(abs(error).max(initial=0)))
        self._squared_error += float(error @ error)
        self._squared_size += float(a[finite] @ a[finite])


def half_precision_errors(graph: ir.Graph, dtype: str, trials: Iterable[Sequence[Any]], seed: int) -> list[LeafError]:
    """Runs a concrete graph on XLA with and without `dtype`, with the same draws."""
    of = graph.get_output_node().type
    functions = compiler.compile(graph), compiler.compile(graph, dtype=dtype)
    errors = [
        LeafError(place, leaf.scalar.is_inexact) for place, leaf in zip(leaf_places(of), of.leaves(), strict=True)
    ]
    for trial, inputs in enumerate(trials):
        results = (leaves_of(from_host(run(*inputs, key=(seed + trial) % 2**64), of)) for run in functions)
        for error, exact, rounded in zip(errors, *results, strict=True):
            error.add(exact, rounded)
    return errors
