"""All that can be found unsupported in a model before the shapes of its inputs are known."""

from collections.abc import Iterator

import numpy as np
import onnx

from ir import limits
from ir.errors import FormatError, UnsupportedError
from ir.formats.onnx.resolution import Library, Standard, objections
from ir.formats.onnx.structure import Body, Function, Opsets
from ir.formats.onnx.tensors import scalar_of
from ir.formats.onnx.weights import Functions
from ir.types import REAL_OF_DTYPE

_MAX_CALL_DEPTH = 64


def survey(body: Body, library: Library, opsets: Opsets) -> list[str]:
    if opsets.get("", 0) > onnx.defs.onnx_opset_version():
        return [f"opset {opsets['']} is newer than the installed onnx package knows; upgrade that"]
    problems = [f"input {name!r}: {each}" for name in body.inputs for each in _type_problems(body.declared[name])]
    return [*problems, *_problems(body, library, opsets, (), set())]


def require_few_nodes(body: Body, functions: Functions) -> None:
    """The import writes a function out at each call, so functions that call others twice multiply."""
    counts: dict[Body, int] = {}

    def expanded(body: Body) -> int:
        if body not in counts:
            counts[body] = 0  # A function may call an operator of its own name that the user supplies.
            called = [functions.get((node.domain, node.op_type, node.overload)) for node in body.all_nodes()]
            counts[body] = sum(1 if each is None else 1 + expanded(each.body) for each in called)
        return counts[body]

    try:
        nodes = expanded(body)
    except RecursionError:
        raise FormatError("the calls of its functions nest too deeply") from None
    if nodes > limits.nodes:
        raise FormatError(f"with its functions written out, it has {limits.exceeded('nodes', nodes, 'nodes')}")


def _type_problems(declared: onnx.TypeProto) -> Iterator[str]:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        yield from _type_problems(getattr(declared, kind).elem_type)
    elif kind not in ("tensor_type", None):
        yield f"a {kind.removesuffix('_type').replace('_', ' ')} is not supported"
    elif declared.tensor_type.elem_type:
        try:
            scalar_of(declared.tensor_type.elem_type)
        except UnsupportedError as error:
            yield str(error)


def _problems(
    body: Body, library: Library, opsets: Opsets, callers: tuple[Function, ...], seen: set[Function]
) -> Iterator[str]:
    for name, array in body.stored.items():
        if array.dtype not in REAL_OF_DTYPE and name in body.reads:
            yield f"initializer {name!r}: {_unsupported(array.dtype)}"
    for node in body.nodes:
        for subgraph in node.bodies:
            yield from _problems(subgraph, library, opsets, callers, seen)
        try:
            meaning = library.resolve(node, opsets)
        except UnsupportedError as error:
            yield f"node {node.label}: {error}"
            continue
        yield from (f"node {node.label}: {each}" for each in objections(node, node.attributes, meaning))
        if isinstance(meaning, Standard):
            for array in (each.value for each in node.attributes.values() if isinstance(each.value, np.ndarray)):
                if array.dtype not in REAL_OF_DTYPE:
                    yield f"node {node.label}: {_unsupported(array.dtype)}"
        elif isinstance(meaning, Function):
            if meaning in callers or len(callers) > _MAX_CALL_DEPTH:
                raise FormatError(f"the function {node.operator} calls itself, or its calls nest too deeply")
            if meaning not in seen:
                seen.add(meaning)
                inside = _problems(meaning.body, library, {**opsets, **meaning.opsets}, (*callers, meaning), seen)
                yield from (f"function {node.operator}: {each}" for each in inside)


def _unsupported(dtype: np.dtype) -> str:
    return f"tensors of {'strings' if dtype.kind in 'OUST' else dtype} are not supported"
