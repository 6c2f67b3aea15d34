"""ONNX on the command line. A model has a graph only for given shapes, which come from `--shape` or the inputs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import ir
from ir.errors import InputError, brief, suggest
from ir.formats import onnx
from ir.formats.storage import Source
from ir.types import ArrayType, is_size
from lower.cli import console
from lower.cli.command import UsageError
from lower.cli.inputs import Collector, read_input_files

if TYPE_CHECKING:
    from ir.formats.onnx.model import Model


def load_model(source: Source, shapes: Sequence[str]) -> ir.Graph:
    """The graph at the declared shapes. A size that neither they nor `shapes` settle is 1."""
    model = onnx.open_model(source)
    types, bound = _given_shapes(model, shapes)
    if open_sizes := [
        dim or "?" for each in types.values() for dim in each.shape if not is_size(dim) and dim not in bound
    ]:
        console.report(f"taking 1 for {', '.join(dict.fromkeys(map(str, open_sizes)))}; --shape gives other sizes")
    sized = {
        name: each.with_shape(dim if is_size(dim) else bound.get(dim, 1) for dim in each.shape)
        for name, each in types.items()
    }
    return model.translate(sized).graph


def _given_shapes(model: "Model", shapes: Sequence[str]) -> tuple[dict[str, ArrayType], dict[Any, int]]:
    """The inputs' types, and the sizes of named dimensions."""
    types, waiting = model.declared_types(), list(model.body.inputs)
    bound: dict[Any, int] = {}
    names = [dim for each in types.values() if each for dim in each.shape if isinstance(dim, str)]
    for text in shapes:
        name, _, listing = text.rpartition("=")
        if not all(dim.strip().isdecimal() and len(dim) < 19 for dim in listing.split(",") if listing):
            raise UsageError(f"for ONNX, --shape takes sizes, such as 1,128, ids=1,128 or batch=8; got {brief(text)}")
        dims = [int(dim) for dim in listing.split(",") if listing]
        name = name or next(iter(waiting), "")
        if name in waiting:
            waiting.remove(name)
            types[name] = model.layout_at(name, dims)
            declared = model.declared_types()[name]
            bound |= {dim: size for dim, size in zip(declared.shape if declared else (), dims, strict=False) if dim}
        elif name in names and len(dims) == 1:
            bound[name] = dims[0]
        else:
            raise UsageError(f"--shape {brief(text)} is for no input or dimension{suggest(name, [*waiting, *names])}")
    for name in (name for name, each in types.items() if each is None):
        raise InputError(f"{model.name} declares no array shape for the input {name!r}; give one with --shape")
    return {name: each for name, each in types.items() if each is not None}, bound


def load_with_inputs(source: Source, files: Sequence[str]) -> tuple[ir.Graph, list[Any]]:
    """The graph for the inputs in these files, and those of them that are not built into it."""
    model = onnx.open_model(source)
    declared, header = model.declared_types(), ir.create_context().create_graph()
    for name, each in declared.items():
        header.input(ir.f64 if each is None else each.with_shape(d if is_size(d) else None for d in each.shape), name)
    if None in declared.values():
        values = [given.data for given in Collector(header).collect(files)]
    else:
        values, _ = read_input_files(header, files)
    given = dict(zip(declared, values, strict=True))
    translation = model.translate(given)
    return translation.graph, [
        () if value is None else value for name, value in given.items() if name not in translation.static
    ]
