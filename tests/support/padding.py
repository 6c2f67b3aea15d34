"""Running a padded graph on the interpreter, with poison in its padding."""

import numpy as np

import ir
from ir.padding.padder import pad_graph
from ir.padding.sizes import Shared
from ir.passes.specialize import input_bindings
from ir.types.dimensions import substitute
from ir.types.formulas import evaluate
from ir.values import build_value, from_integers, leaves_of, map_arrays
from ir.values.host import from_host, read_value, to_host


def poisoned(value, room):
    """Pads a value to a type with NaN, with huge integers of both signs, or with 1s."""
    leaves = leaves_of(value)

    def padded(leaf):
        scalar = leaf.scalar
        if scalar.is_inexact:
            poison = np.full(leaf.shape, np.nan, scalar.dtype)
        else:
            extremes = np.array([scalar.max, scalar.min or scalar.max], object)
            poison = from_integers(np.resize(extremes, leaf.shape), scalar)

        def written(array, true):
            array = np.array(array)
            array[tuple(map(slice, true.shape))] = true
            return array

        return map_arrays(written, poison, next(leaves))

    return to_host(build_value(room, padded), room)


def trimmed(value, of):
    leaves = leaves_of(value)
    kept = build_value(of, lambda leaf: map_arrays(lambda x: x[(*map(slice, leaf.shape), ...)], next(leaves)))
    return to_host(kept, of)


class OutsideItsSizes(Exception):
    """The padded graph does not claim to be exact here."""


def padded_arguments(graph, padded, inputs):
    """Gives the arguments of the padded graph, and the true sizes."""
    values, types = zip(
        *(read_value(x, node.type, "") for x, node in zip(inputs, graph.inputs, strict=True)), strict=True
    )
    sizes = input_bindings(graph, types)
    if any(evaluate(margin, sizes) < 0 for margin in padded.margins):
        raise OutsideItsSizes
    arguments = [poisoned(value, node.type) for value, node in zip(values, padded.graph.inputs, strict=False)]
    return arguments + ([np.int32([sizes[name] for name in padded.names])] if padded.names else []), sizes


def run_padded(graph, capacities, inputs, run=ir.evaluate, *, key=None, is_differentiable=False):
    padded = pad_graph(graph, {ir.dim(name): room for name, room in capacities.items()}, Shared(is_differentiable))
    arguments, sizes = padded_arguments(graph, padded, inputs)
    result, reported = run(padded.graph, arguments, key=key)
    sizes |= dict(zip(padded.reported, map(int, reported), strict=True))
    return trimmed(from_host(result, padded.output), substitute(padded.output, sizes))
