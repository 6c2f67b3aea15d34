"""A graph's inputs, from the files that a command line names. The content tells a file's format."""

import json
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ir.core.graph import Graph
from ir.errors import Error, FormatError, InputError, brief, suggest
from ir.execution.arguments import order_arguments
from ir.formats import ciphercore, tables
from ir.formats.models import Model
from ir.formats.sciml import hdf5_files
from ir.formats.storage import Source
from ir.formats.tables import parquet
from ir.passes.specialize import describe_input
from ir.types import TupleType, Type
from ir.values import Array, Value
from ir.values.host import read_value, to_host
from ir.values.shares import Seed, input_seed, plain_type, read_or_split
from lower.cli import archives
from lower.cli.command import read_argument

_ALL_CONDITIONS = "0"
_JSON_START = re.compile(r'\{|\[\s*(?:[\[\]{"\-0-9]|true|false|null|NaN|Infinity|\Z)')


@dataclass(frozen=True)
class _Given:
    data: Any
    file: str


def read_input_files(
    model: Model, arguments: Sequence[str], seed: int | None, condition: str | None
) -> tuple[Graph, list[Value], list[Type], list[Value]]:
    """Gives the model's graph for the inputs, a checked value for each one that it takes, and their concrete types.

    Last come the values of all the model's inputs, of which the graph may have some built in.

    An argument is `FILE` or `NAME=FILE`. `seed` fixes the shares of plain values that are given for a `(T, T, T)`.
    """
    values, places = [], {}
    collected = _Collector(model, condition).collect(arguments)
    for position, (node, given) in enumerate(zip(model.outline.inputs, collected, strict=True)):
        places[node.name] = where = f"{given.file}: {describe_input(node, position)}"
        value = _decoded(given.data, node.type, where, input_seed(seed, position))
        values.append(_convert(value, node.type, where)[0] if model.is_general else value)
    instance = model.instance(values, model.types(values), {})
    taken = zip(model.arguments(values, instance), instance.graph.inputs, strict=True)
    pairs = [_convert(value, node.type, places[node.name]) for value, node in taken]
    return instance.graph, [value for value, _ in pairs], [actual for _, actual in pairs], values


class _Collector:
    def __init__(self, model: Model, condition: str | None) -> None:
        self.positional: list[_Given] = []
        self.named: dict[str, _Given] = {}
        self.saw_list = False
        self._graph, self._aliases, self._condition = model.outline, model.aliases, condition
        self._inputs = model.outline.inputs
        self._types = {node.name: node.type for node in self._inputs if node.name is not None}

    def collect(self, arguments: Sequence[str]) -> list[_Given]:
        """What the arguments give for each input, in order and unchecked."""
        for argument in arguments:
            self.add(argument)
        try:
            return order_arguments(self._graph, self.positional, self.named)
        except InputError as error:
            hint = "; a JSON list holds one value per input, and NAME=FILE gives a whole file to one input"
            raise InputError(f"{error}{hint if self.saw_list else ''}") from None

    def read_file(self, source: Source) -> Any:
        """The content of a file that is no archive."""
        if not hdf5_files.recognises(source):
            return archives.read_array(source) if archives.is_array(source) else _read_json(source)
        inputs = hdf5_files.read_inputs(source)
        arrays = {id: self._choose(datasets, f"{source.name}, input {id!r}") for id, datasets in inputs.items()}
        if len(arrays) == 1:  # Ids are only labels, so that the order of the files decides.
            return next(iter(arrays.values()))
        return {id if id in self._types else self._aliases.get(id, id): array for id, array in arrays.items()}

    def _choose(self, datasets: dict[str, Array], where: str) -> Array:
        """Takes one of the datasets that a PEtab file holds for an input."""
        if len(datasets) == 1 and (self._condition is None or _ALL_CONDITIONS in datasets):
            return next(iter(datasets.values()))
        conditions = [(condition, array) for name, array in datasets.items() for condition in name.split(";")]
        chosen = [array for condition, array in conditions if condition == self._condition]
        if len(chosen) != 1:
            known = suggest(self._condition or "", (condition for condition, _ in conditions))
            raise InputError(f"{where}: --condition must name one dataset, and it names {len(chosen)}{known}")
        return chosen[0]

    def add(self, argument: str) -> None:
        name = max((name for name in self._types if argument.startswith(f"{name}=")), key=len, default=None)
        if name is not None:
            source = read_argument(argument[len(name) + 1 :])
            self._add_named(name, self._read_whole(source, self._types[name]), source)
        elif "=" in argument and not os.path.exists(argument):
            name = argument.partition("=")[0]
            raise InputError(
                f"{brief(argument, 200)} is no file, and no input is named {brief(name)}{suggest(name, self._types)}"
            )
        else:
            self._add_file(read_argument(argument))

    def _read_whole(self, source: Source, of: Type) -> Any:
        if archives.is_archive(source):
            return _read_one(source, of)
        return tables.read_source(source, plain_type(of) or of) if _is_table(source, of) else self.read_file(source)

    def _add_named(self, name: str, data: Any, source: Source) -> None:
        if name not in self._types:
            raise InputError(f"{source.name}: no input is named {brief(name)}{suggest(name, self._types)}")
        if name in self.named:
            raise InputError(f"input {name!r} was given twice, by {self.named[name].file} and by {source.name}")
        self.named[name] = _Given(data, source.name)

    def _add_file(self, source: Source) -> None:
        if archives.is_archive(source):
            return self._add_archive(source)
        # A table with no input left is read for the last one, so that the error is about the number of inputs.
        waiting = self._inputs[len(self.positional) :] or self._inputs[-1:]
        if waiting and _is_table(source, waiting[0].type):
            return self.positional.append(_Given(self._read_whole(source, waiting[0].type), source.name))
        data = self.read_file(source)
        if isinstance(data, dict) and not _is_typed(data):
            for name, member in data.items():
                self._add_named(name, member, source)
        else:
            self.saw_list |= isinstance(data, list)
            self.positional += [_Given(item, source.name) for item in (data if isinstance(data, list) else [data])]

    def _add_archive(self, source: Source) -> None:
        arrays = archives.read_archive(source)
        for name, of in self._types.items():
            if any(key in arrays for key in archives.array_names(of, name)):
                self._add_named(name, archives.take_value(arrays, name, of, source.name), source)
        for number, node in enumerate(self._inputs[len(self.positional) :]):
            name = f"arr_{number}"  # What `np.savez` calls the arrays that it is given without names.
            if not any(key in arrays for key in archives.array_names(node.type, name)):
                break
            self.positional.append(_Given(archives.take_value(arrays, name, node.type, source.name), source.name))
        if arrays:
            key = next(iter(arrays))
            known = (each for name, of in self._types.items() for each in archives.array_names(of, name))
            raise InputError(f"{source.name}: no input takes the array {brief(key)}{suggest(key, known)}")


def _is_table(source: Source, of: Type) -> bool:
    """CSV has no signature, so it is what an input with named columns gets that is nothing else."""
    if parquet.recognises(source):
        return True
    if archives.is_array(source) or hdf5_files.recognises(source) or _JSON_START.match(source.head):
        return False
    plain = plain_type(of) or of
    is_named_so = source.path is not None and source.path.suffix.lower() in (".csv", ".tsv")
    return bool(isinstance(plain, TupleType) and plain.names) or (is_named_so and len(source.head.split()) > 1)


def _read_one(source: Source, of: Type) -> Any:
    """A whole archive as one value."""
    arrays = archives.read_archive(source)
    value = archives.take_value(arrays, "", of, source.name)
    if arrays:
        raise InputError(f"{source.name}: {of} has no place for the array {brief(next(iter(arrays)))}")
    return value


def _read_json(source: Source) -> Any:
    if not source.head or source.head[0] not in '[{"-0123456789tfNI':
        got = f"content that starts with {brief(source.head[:40])}" if source.head else "an empty file"
        raise FormatError(f"{source.name}: expected JSON, .npy or .npz, got {got}")
    try:
        return json.loads(source.text, object_pairs_hook=_distinct_keys, parse_float=_finite_float)
    except json.JSONDecodeError as error:
        raise FormatError(f"{source.name}, line {error.lineno}, column {error.colno}: bad JSON: {error.msg}") from None
    except ValueError as error:
        raise FormatError(f"{source.name}: {str(error).partition(';')[0]}") from None
    except RecursionError:
        raise FormatError(f"{source.name}: the JSON nests too deeply") from None


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, member in pairs:
        if key in members:
            raise ValueError(f"the key {brief(key)} is given twice in one object")
        members[key] = member
    return members


def _finite_float(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{brief(text)} is too large for any float type")
    return number


def _is_typed(data: Any) -> bool:
    """Whether this is a TypedValue. No plain value holds a string, so a field named "kind" is not taken for one."""
    return isinstance(data, dict) and any(isinstance(data.get(key), str) for key in ("kind", "type"))


def _as_host_value(data: Any, where: str, of: Type) -> Any:
    return to_host(*read_value(data, of, where)) if any(of.leaves()) else data


def _decoded(data: Any, of: Type, where: str, seed: Seed) -> Value:
    if _is_typed(data):
        try:
            return ciphercore.decode_value(data, of, seed=seed)
        except Error as error:
            raise InputError(f"{where}: {error}") from None
    return data if plain_type(of) is None else read_or_split(partial(_as_host_value, data, where), of, seed)


def _convert(data: Value, of: Type, where: str) -> tuple[Value, Type]:
    value, actual = read_value(data, of, where)
    # Converting would lose the length of a vector that has no arrays.
    return to_host(value, actual) if any(actual.leaves()) else data, actual
