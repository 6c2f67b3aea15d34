"""The one grammar of the flags that give sizes, and the input types that those stand for.

A flag's text is `SIZES` or `NAME=SIZES[,NAME=SIZES...]`, where `SIZES` is a list with commas of numbers and names.
"""

import re
from collections.abc import Mapping, Sequence

from ir.errors import InputError, brief, suggest
from ir.formats.models import Model
from ir.types import ArrayType, Dim, Type, is_size
from ir.types.dimensions import dimension_names, substitute
from lower.cli import console
from lower.cli.command import UsageError

_USAGE = {
    "shape": "sizes and names, such as batch,3,32,32, ids=1,128 or batch=8",
    "signature": "sizes by dimension name, such as batch=8,length=128",
}


def _clauses(flag: str, texts: Sequence[str]) -> list[tuple[str, list[Dim]]]:
    """Gives each name, which is empty if there is none, with its sizes."""
    clauses = []
    for text in texts:
        start, sign, rest = text.partition("=")  # A model may give a dimension a name with commas.
        first, *others = re.split(",(?=[^,]*=)", rest)
        for clause in start + sign + first, *others:
            name, _, listing = clause.rpartition("=")
            items = [item.strip() for item in listing.split(",")] if listing else []
            dims: list[Dim] = [int(item) if item.isdecimal() and len(item) < 19 else item for item in items]
            if flag == "shape":
                is_valid = all(is_size(dim) or str(dim).isidentifier() for dim in dims)
            else:
                is_valid = bool(name and dims) and all(map(is_size, dims))
            if not is_valid:
                usage = _USAGE.get(flag, "a name and sizes, such as batch=8")
                raise UsageError(f"--{flag} takes {usage}, got {brief(text)}")
            clauses.append((name.strip(), dims))
    return clauses


def read_sizes(flag: str, texts: Sequence[str], types: Sequence[Type]) -> dict[str, list[int]]:
    """Gives the sizes by dimension name, from flags like `batch=1,8`."""
    names, sizes = dimension_names(types), {}
    for name, dims in _clauses(flag, texts):
        if name not in names:
            raise UsageError(f"--{flag}: no input has a dimension named {brief(name)}{suggest(name, names)}")
        sizes[name] = list(filter(is_size, dims))
    return sizes


def read_buckets(texts: Sequence[str], types: Sequence[Type]) -> dict[str, list[int]] | str | None:
    """Gives the `buckets=` that flags like `auto` or `length=32,128` stand for."""
    return "auto" if list(texts) == ["auto"] else read_sizes("buckets", texts, types) or None


def with_sizes(flag: str, texts: Sequence[str], types: Sequence[Type]) -> list[Type]:
    """Gives the types at the one size that the flags give each dimension."""
    sizes = read_sizes(flag, texts, types)
    if any(len(given) > 1 for given in sizes.values()):
        raise UsageError(f"--{flag} takes one size for each dimension here")
    return [substitute(each, {name: given[0] for name, given in sizes.items()}) for each in types]


def input_types(model: Model, shapes: Sequence[str]) -> list[Type]:
    """Gives the declared types of a model's inputs, as the flags of --shape change them."""
    inputs = {
        position if node.name is None else node.name: node.type for position, node in enumerate(model.outline.inputs)
    }
    waiting, names = list(inputs), dimension_names(list(inputs.values()))
    bindings: dict[str, Dim] = {}
    for name, dims in _clauses("shape", shapes):
        label = name or next(iter(waiting), "")
        if label in waiting and isinstance(declared := inputs[label], ArrayType):
            waiting.remove(label)
            inputs[label] = declared.with_shape(dims)
            bindings |= {dim: size for dim, size in zip(declared.shape, dims, strict=False) if isinstance(dim, str)}
        elif name in names and len(dims) == 1:
            bindings[name] = dims[0]
        else:
            known = suggest(name, [*map(str, waiting), *names])
            raise UsageError(f"--shape {brief(name or dims)} is for no array input and no dimension{known}")
    for label in waiting:
        if label in model.undeclared:
            raise InputError(f"the model declares no array shape for the input {label!r}; give one with --shape")
        inputs[label] = substitute(inputs[label], bindings)
    return list(inputs.values())


def closed(types: Sequence[Type], sizes: Mapping[str, int] = {}) -> list[Type]:
    """Gives the types at these sizes, and at 1 for the others."""
    types = [substitute(each, sizes) for each in types]
    if not all(each.is_concrete for each in types):
        console.report(
            f"taking 1 for {', '.join(dimension_names(types)) or 'unknown sizes'}; --shape gives other sizes"
        )
    return [each.map(lambda dim: dim if is_size(dim) else 1, lambda scalar: scalar) for each in types]
