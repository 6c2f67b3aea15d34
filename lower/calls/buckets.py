"""Choosing the capacity to which each open size of a call is padded."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ir.errors import InputError, UnsupportedError, brief, suggest
from ir.formats.models import Model
from ir.types import Type
from ir.types.dimensions import dimension_names, dims_of
from ir.types.formulas import evaluate

_LEAST_LENGTH = 32
"""The first automatic bucket of an axis that is no batch. Shorter ones would save less than their compilations cost."""
_MAX_SHARED = 4


def _as_sizes(given: Any, what: str) -> list[int]:
    """One size or several, in ascending order."""
    sizes = list(given) if isinstance(given, list | tuple | range | np.ndarray) else [given]
    if not sizes or not all(isinstance(each, int | np.integer) and each >= 0 for each in sizes):
        raise InputError(f"{what}: expected a size or a list of sizes, got {brief(given)}")
    return sorted(map(int, sizes))


def declared_types(model: Model) -> list[Type]:
    if model.undeclared:
        name = next(iter(model.undeclared))
        raise UnsupportedError(f"buckets, strict and warmup go by declared shapes, and the model has none for {name!r}")
    return [node.type for node in model.outline.inputs]


class Buckets:
    def __init__(self, given: Any, types: Sequence[Type], counted: Sequence[str] = ()) -> None:
        """`types` are those of the inputs, and `counted` are the names of the sizes that follow from data."""
        names = dimension_names(types)
        if isinstance(given, str) and given == "auto":
            given = dict.fromkeys(names, "auto")
        if not isinstance(given, Mapping):
            raise InputError(f'buckets: expected "auto" or a dict of sizes by dimension name, got {brief(given)}')
        for name in given:
            if name not in (*names, *counted):
                raise InputError(f"buckets: no input has a dimension named {brief(name)}{suggest(name, names)}")
        self.automatic = {name for name, each in given.items() if isinstance(each, str) and each == "auto"}
        listed = {name: each for name, each in given.items() if name not in self.automatic}
        self.sizes = {name: _as_sizes(each, f"buckets[{name!r}]") for name, each in listed.items()}
        leaves = [leaf for of in types for leaf in of.leaves()]
        self._batches = {leaf.shape[0] for leaf in leaves if leaf.rank > 1} - {
            dim for leaf in leaves for dim in leaf.shape[1:]
        }
        self._names = names

    def capacity(self, name: str, size: int) -> int | None:
        """None leaves the size as it is: one without buckets, past the largest, or of 1."""
        if name in self.sizes:
            fitting = (bucket for bucket in self.sizes[name] if bucket >= size and (bucket > 1 or bucket == size))
            return None if (bucket := next(fitting, 0)) <= 1 else bucket
        if size <= 1 or (name in self._names and name not in self.automatic):
            return None
        return max(1 << (size - 1).bit_length(), 2 if name in self._batches else _LEAST_LENGTH)

    def capacities(self, sizes: Mapping[str, int], growths: Mapping[str, Any] = {}) -> dict[Any, int]:
        """An axis that grows into a result, as a cache does, shares its capacity, so that the result can come back."""
        chosen: dict[Any, int] = {}
        for name in self._names:
            if name in growths and (room := self.capacity(name, max(evaluate(growths[name], sizes), 2))):
                chosen[name] = chosen[growths[name]] = room
            elif room := self.capacity(name, sizes[name]):
                chosen[name] = self.sizes[name][-1] if name in growths and name in self.sizes else room
        return chosen

    def after_count(self, capacities: Mapping[Any, int], name: str, count: int) -> dict[Any, int]:
        """Gives the capacities for the stages after a count.

        A count tends to move with a length, as a sound's does with its text's. So a length that is somewhat shorter
        takes the count's capacity, and the two do not multiply the programs.
        """
        if (room := self.capacity(name, count)) is None:
            return dict(capacities)
        lengths = self.automatic - self._batches if all(isinstance(dim, str) for dim in capacities) else set()
        raised = {dim: room for dim, own in capacities.items() if dim in lengths and own < room <= _MAX_SHARED * own}
        return {name: room, **capacities, **raised}

    def foreseen(self, sizes: Mapping[str, int], growths: Mapping[str, Any]) -> Iterator[dict[Any, int]]:
        """Gives the capacities of the calls that `warmup` means by these sizes."""
        yield self.capacities(sizes, growths)
        within: dict[Any, int] = {}
        for name, room in self.capacities(sizes).items():
            within |= {name: room, growths[name]: room} if name in growths and name in self.sizes else {name: room}
        if growths.keys() & self.sizes.keys():
            yield within


def foreseen_sizes(model: Model, buckets: Buckets | None, sizes: Mapping[str, Any]) -> list[dict[str, int]]:
    """Gives every combination of the buckets and of these sizes of named dimensions."""
    names = dimension_names(declared_types(model))
    choices = {name: each for name, each in ({} if buckets is None else buckets.sizes).items() if name in names}
    for name, given in sizes.items():
        if name not in names:
            raise InputError(f"warmup: no input has a dimension named {name!r}{suggest(name, names)}")
        choices[name] = _as_sizes(given, f"warmup({name}=...)")
    for name in names:
        if name not in choices:
            raise InputError(f"warmup: {name!r} has no list of buckets, so give its sizes, as in warmup({name}=[1, 8])")
    return [dict(zip(names, chosen, strict=True)) for chosen in itertools.product(*map(choices.__getitem__, names))]


def require_bucketed(model: Model, buckets: Buckets | None, types: Sequence[Type]) -> None:
    """Refuses inputs with a size that is neither fixed nor a bucket."""
    sizes: Mapping[Any, list[int]] = {} if buckets is None else buckets.sizes
    wanted, got = dims_of(declared_types(model)), dims_of(types)
    if len(wanted) != len(got) or any(a != b and b not in sizes.get(a, ()) for a, b in zip(wanted, got, strict=True)):
        raise InputError(
            f"strict=True: no program is foreseen for ({', '.join(map(str, types))});"
            " add a bucket of at least that size, or name the sizes in warmup()"
        )
