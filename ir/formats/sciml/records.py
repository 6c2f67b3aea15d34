"""A network as NN YAML describes it: records with the file's keys as attributes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ir.errors import brief, suggest
from ir.formats.sciml.errors import NetworkImportError

Arrays = Mapping[str, Mapping[str, Any]]
"""By layer id, then by the array's name."""


@dataclass
class Input:
    input_id: str


@dataclass
class Layer:
    layer_id: str
    layer_type: str
    args: dict[str, Any] | None = None


@dataclass
class Node:
    name: str
    op: str
    target: str
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None


@dataclass
class Model:
    nn_model_id: str
    inputs: list[Input]
    layers: list[Layer]
    forward: list[Node]
    buffers: Arrays = field(default_factory=dict, repr=False, compare=False)
    """Arrays that are not trained, for wherever the parameters have none. Only `from_torch` fills it."""


_KEYS: dict[type, dict[str, type]] = {
    Model: {"nn_model_id": str, "inputs": list, "layers": list, "forward": list},
    Input: {"input_id": str},
    Layer: {"layer_id": str, "layer_type": str, "args": dict},
    Node: {"name": str, "op": str, "target": str, "args": list, "kwargs": dict},
}
_OPTIONAL = ("args", "kwargs")
_WORDS: dict[type, str] = {str: "a string (put it in quotes)", list: "a list", dict: "a mapping"}


def model_from_data(data: Any, where: str) -> Model:
    """The records for parsed YAML. All faults of its structure are reported together."""
    problems: list[str] = []
    fields = _fields(data, Model, where, problems)
    entries = {
        key: (kind, [_fields(item, kind, f"{where}, {key}[{i}]", problems) for i, item in enumerate(fields[key])])
        for key, kind in (("inputs", Input), ("layers", Layer), ("forward", Node))
        if key in fields
    }
    if problems:
        raise NetworkImportError("\n".join(problems))
    fields |= {key: [kind(**item) for item in items] for key, (kind, items) in entries.items()}
    return Model(**fields)


def _fields(data: Any, kind: type, where: str, problems: list[str]) -> dict[str, Any]:
    keys = _KEYS[kind]
    if not isinstance(data, dict):
        problems.append(f"{where}: expected a mapping with the keys {', '.join(keys)}, got {brief(data)}")
        return {}
    if kind is not Model:  # A misspelt `args` would silently mean the defaults.
        problems += [f"{where}: unknown key {brief(key)}{suggest(key, keys)}" for key in data if key not in keys]
    fields = {}
    for key, wanted in keys.items():
        if isinstance(data.get(key), wanted):
            fields[key] = data[key]
        elif key not in data and key not in _OPTIONAL:
            problems.append(f"{where}: the key {key!r} is missing")
        elif data.get(key) is not None or key not in _OPTIONAL:
            problems.append(f"{where}: {key!r} must be {_WORDS[wanted]}, got {brief(data[key])}")
    return fields
