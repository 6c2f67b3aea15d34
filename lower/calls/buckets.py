"""Padding named dimensions up to a few sizes, so that a server compiles a known set of programs."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ir.errors import GraphError, InputError, UnsupportedError, brief, suggest
from ir.formats.models import Model
from ir.passes.masks import without_masked_reads
from ir.passes.specialize import require_one_program
from ir.types import ArrayType, Dim, Shape, Type, is_size
from ir.types.dimensions import bind, dimension_names, dims_of, shapes_agree, size, substitute
from ir.values import Array, Value, build_value, leaves_of, map_arrays
from ir.values.host import from_host, is_traced, read_value, to_host


def _as_sizes(given: Any, what: str) -> list[int]:
    """One size or several, in ascending order."""
    sizes = list(given) if isinstance(given, list | tuple | range | np.ndarray) else [given]
    if not sizes or not all(isinstance(each, int | np.integer) and each >= 0 for each in sizes):
        raise InputError(f"{what}: expected a size or a list of sizes, got {brief(given)}")
    return sorted(map(int, sizes))


def _declared(model: Model) -> list[Type]:
    if model.undeclared:
        name = next(iter(model.undeclared))
        raise UnsupportedError(f"buckets, strict and warmup go by declared shapes, and the model has none for {name!r}")
    return [node.type for node in model.outline.inputs]


class Buckets:
    def __init__(self, sizes: Any, pad_values: Any, model: Model) -> None:
        if not isinstance(sizes, Mapping):
            raise InputError(f"buckets: expected a dict of sizes by dimension name, got {brief(sizes)}")
        labels = [position if node.name is None else node.name for position, node in enumerate(model.outline.inputs)]
        self._inputs = list(zip(labels, _declared(model), strict=True))
        names = dimension_names(_declared(model))
        for name in sizes:
            if name not in names:
                raise InputError(f"buckets: no input has a dimension named {brief(name)}{suggest(name, names)}")
        self.sizes = {name: _as_sizes(given, f"buckets[{name!r}]") for name, given in sizes.items()}
        self._output = model.output_type()
        require_one_program(without_masked_reads(model.outline), "buckets", "leave them out")
        for leaf in self._output.leaves():
            if not all(is_size(dim) or dim in names for dim in leaf.shape):
                raise UnsupportedError(f"buckets: the result holds {leaf}, so it is not known where to trim it")
        for label in pad_values if isinstance(pad_values, Mapping) else ():
            if label not in labels:
                raise InputError(f"pad_values: there is no input {brief(label)}")
        self._fills = [self._fill(pad_values, label, declared) for label, declared in self._inputs]

    def _fill(self, pad_values: Any, label: Any, declared: Type) -> list[Value]:
        """For each leaf of an input, the scalar that pads it, or None if it has no bucketed dimension."""
        given = pad_values.get(label) if isinstance(pad_values, Mapping) else pad_values
        padded = [not self.sizes.keys().isdisjoint(leaf.shape) for leaf in declared.leaves()]
        if given is None and any(padded):
            raise InputError(f"pad_values: input {label!r} is padded, so state a value that leaves the result as it is")
        scalars = (leaf.with_shape(()) for leaf in declared.leaves())
        where = f"pad_values[{label!r}]"
        return [read_value(given, each, where)[0] if pads else None for each, pads in zip(scalars, padded, strict=True)]

    def pad(self, inputs: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, int]]:
        """The padded inputs, and the true sizes. A size past the largest bucket stays as it is."""
        bindings: dict[str, Dim] = {}
        values = []
        for given, (label, declared) in zip(inputs, self._inputs, strict=True):
            value, actual = read_value(given, declared, f"input {label!r}", jnp)
            try:
                bind(declared, actual, bindings)
            except GraphError as error:
                raise InputError(f"input {label!r}: {error}") from None
            values.append(value)
        true = {name: size(bindings[name]) for name in self.sizes}
        extra = {name: next((n for n in self.sizes[name] if n >= true[name]), true[name]) - true[name] for name in true}
        parts = zip(values, self._inputs, self._fills, strict=True)
        return tuple(_padded(value, declared, fills, extra) for value, (_, declared), fills in parts), true

    def trim(self, result: Any, true: Mapping[str, int]) -> Any:
        leaves = leaves_of(from_host(result, self._output))

        def trimmed(leaf: ArrayType) -> Value:
            given = next(leaves)
            if not shapes_agree(leaf.shape, given.shape):  # A model's file may declare what it likes.
                raise UnsupportedError(
                    f"buckets: a result is declared as {leaf}, but has the shape {list(given.shape)}"
                )
            kept = tuple(slice(true.get(dim) if isinstance(dim, str) else None) for dim in leaf.shape)
            return map_arrays(lambda array: _on_host(array)[(*kept, ...)], given)

        return to_host(build_value(self._output, trimmed), self._output)


def foreseen(model: Model, buckets: Buckets | None, sizes: Mapping[str, Any]) -> list[tuple[Type, ...]]:
    """The input types for every combination of the buckets and of these sizes of named dimensions."""
    declared = _declared(model)
    names, choices = dimension_names(declared), {} if buckets is None else dict(buckets.sizes)
    for name, given in sizes.items():
        if name not in names:
            raise InputError(f"warmup: no input has a dimension named {name!r}{suggest(name, names)}")
        choices[name] = _as_sizes(given, f"warmup({name}=...)")
    for name in names:
        if name not in choices:
            raise InputError(f"warmup: {name!r} has no buckets, so give its sizes, as in warmup({name}=[1, 8])")
    bindings = (dict(zip(choices, chosen, strict=True)) for chosen in itertools.product(*choices.values()))
    return [tuple(substitute(each, chosen) for each in declared) for chosen in bindings]


def require_bucketed(model: Model, buckets: Buckets | None, types: Sequence[Type]) -> None:
    """Refuses inputs with a size that is neither fixed nor a bucket."""
    sizes: Mapping[Any, list[int]] = {} if buckets is None else buckets.sizes
    wanted, got = dims_of(_declared(model)), dims_of(types)
    if len(wanted) != len(got) or any(a != b and b not in sizes.get(a, ()) for a, b in zip(wanted, got, strict=True)):
        raise InputError(
            f"strict=True: no program is foreseen for ({', '.join(map(str, types))});"
            " add a bucket of at least that size, or name the sizes in warmup()"
        )


def _padded(value: Value, declared: Type, fills: Sequence[Value], extra: Mapping[str, int]) -> Any:
    pairs = zip(leaves_of(value), fills, strict=True)

    def padded(leaf: ArrayType) -> Value:
        given, fill = next(pairs)
        return given if fill is None else map_arrays(lambda a, f: _pad(a, f, leaf.shape, extra), given, fill)

    return to_host(build_value(declared, padded), declared)


def _pad(array: Array, fill: Array, shape: Shape, extra: Mapping[str, int]) -> Array:
    widths = [(0, extra.get(dim, 0) if isinstance(dim, str) else 0) for dim in shape]
    return (jnp if is_traced(array) else np).pad(_on_host(array), widths, constant_values=fill)


def _on_host(array: Array) -> Array:
    """JAX would compile a pad or a slice for each size, which is what buckets are there to avoid."""
    return array if is_traced(array) else np.asarray(array)
