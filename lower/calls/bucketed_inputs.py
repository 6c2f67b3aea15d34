"""Reading the inputs of a call with buckets: their values, the sizes that they give their names, and their fillings."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ir.core.node import Node
from ir.errors import GraphError, InputError, brief
from ir.types import ArrayType, Dim, Type
from ir.types.dimensions import bind, bind_formulas, dimension_names
from ir.types.formulas import Expression
from ir.values import Value, arrays_of, build_value, leaves_of
from ir.values.host import is_traced, read_value
from lower.calls.padded_arrays import PaddedArray


class Given(NamedTuple):
    values: list[Value]
    """Each array has its true sizes, or the padding that it came with."""
    sizes: dict[str, Any]
    traced: dict[str, int]
    """The capacities of the names whose sizes JAX traces."""


def read_given(inputs: Sequence[Any], types: Sequence[Type]) -> Given | None:
    """Gives None for inputs that do not fit the types, of which a call without buckets says more."""
    given = Given([], {}, {})
    try:
        for value, of in zip(inputs, types, strict=True):
            if isinstance(of, ArrayType) and _is_ready(value, of):
                given.values.append(value)
                _bind_shape(of.shape, value.shape, given)
            else:
                given.values.append(_read(value, of, given))
        if any(Expression in map(type, leaf.shape) for of in types for leaf in of.leaves()):
            _bind_formulas(inputs, types, given)
    except (InputError, GraphError):
        return None
    return given


def _is_ready(value: Any, of: ArrayType) -> bool:
    is_array = type(value) is np.ndarray or hasattr(type(value), "aval")
    return is_array and value.dtype == of.scalar.dtype and value.ndim == of.rank and not of.scalar.is_wide


def _read(value: Any, of: Type, given: Given) -> Value:
    """A padded array may stand for any array of a container."""
    if type(value) is PaddedArray:
        found, bare = [value], value.data
    else:
        members, tree = jax.tree.flatten(value, lambda each: not isinstance(each, tuple | dict))
        found = [each for each in members if type(each) is PaddedArray]
        bare = (
            jax.tree.unflatten(tree, [each.data if type(each) is PaddedArray else each for each in members])
            if found
            else value
        )
    if not found:
        read, actual = read_value(value, of, "", jnp)
        sizes: dict[str, Dim] = {}
        bind(of, actual, sizes)
        _bind_shape(list(sizes), list(sizes.values()), given)
        return read
    read, _ = read_value(bare, of.map(lambda _: None, lambda scalar: scalar), "", jnp)
    padded = {id(next(arrays_of(each.data))): each for each in found}
    if len(found) != sum(id(next(arrays_of(leaf))) in padded for leaf in leaves_of(read)):
        raise InputError("a padded array must have the declared type")
    for leaf, declared in zip(leaves_of(read), of.leaves(), strict=True):
        own = padded.get(id(next(arrays_of(leaf))))
        true = [None] * declared.rank if own is None else own.sizes
        for dim, size, room in zip(declared.shape, true, leaf.shape, strict=True):
            if is_traced(size) and isinstance(dim, str):
                _bind_traced(dim, size, room, given)
            elif is_traced(size) or not 0 <= (size := room if size is None else int(size)) <= room:
                raise InputError("a padded size must be a name's, and within its capacity")
            else:
                _bind_shape([dim], [size], given)
    return read


def _bind_shape(dims: Sequence[Any], shape: Sequence[Any], given: Given) -> None:
    for dim, size in zip(dims, shape, strict=True):
        if isinstance(dim, str):
            if dim in given.traced or not isinstance(size, int) or given.sizes.setdefault(dim, size) != size:
                raise InputError("a name has two sizes")
        elif isinstance(dim, int) and dim != size:
            raise InputError("a size is not the declared one")


def _bind_traced(name: str, size: Any, capacity: int, given: Given) -> None:
    """Sizes that disagree become one that the program refuses."""
    if name in given.sizes and given.traced.get(name) != capacity:
        raise InputError("a name has two capacities")
    given.sizes[name] = jnp.where(given.sizes[name] == size, size, -1) if name in given.sizes else size
    given.traced[name] = capacity


def _bind_formulas(inputs: Sequence[Any], types: Sequence[Type], given: Given) -> None:
    for value, of in zip(inputs, types, strict=True):
        bind_formulas(of, read_value(value, of, "", jnp)[1], given.sizes)


def read_fills(pad_values: Any, inputs: Sequence[Node], types: Sequence[Type], padded: set[str]) -> list[Value | None]:
    """Gives for each input what pads each of its arrays, or None."""
    labels = [position if node.name is None else node.name for position, node in enumerate(inputs)]
    for label in pad_values if isinstance(pad_values, Mapping) else ():
        if label not in labels:
            raise InputError(f"pad_values: there is no input {brief(label)}")

    def fill_of(label: Any, of: Type) -> Value | None:
        number = pad_values.get(label) if isinstance(pad_values, Mapping) else pad_values

        def scalar(leaf: ArrayType) -> Value:
            is_padded = not padded.isdisjoint(dimension_names([leaf]))
            return read_value(number if is_padded else 0, leaf.with_shape(()), f"pad_values[{label!r}]")[0]

        return None if number is None else build_value(of, scalar)

    return list(map(fill_of, labels, types))
