"""All that can be found unsupported in a model before the shapes of its inputs are known."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx

from ir import limits
from ir.errors import FormatError, UnsupportedError
from ir.formats.onnx.operators.selections import DEPENDS_ON_DATA
from ir.formats.onnx.resolution import Library, Standard, objections
from ir.formats.onnx.structure import Body, Function, Opsets
from ir.formats.onnx.table import TRANSLATORS, Selector
from ir.formats.onnx.tensors import SCALARS, scalar_of
from ir.formats.onnx.weights import Functions
from ir.types import SCALAR_OF_DTYPE

_MAX_CALL_DEPTH = 64
_FLOATS = [code for code, scalar in SCALARS.items() if scalar.is_float]


def survey(body: Body, library: Library, opsets: Opsets, static: Collection[str]) -> list[str]:
    if opsets.get("", 0) > onnx.defs.onnx_opset_version():
        return [f"opset {opsets['']} is newer than the installed onnx package knows; upgrade that"]
    problems = [f"input {name!r}: {each}" for name in body.inputs for each in _type_problems(body.declared[name])]
    problems += _problems(body, library, opsets, (), set())
    # An integer input may yet join the signature, which only an import can tell.
    doubtful = [name for name in body.inputs if problems or body.declared[name].tensor_type.elem_type in _FLOATS]
    return [*problems, *_sized_by_data(body, set(doubtful).difference(static), library.supplied)]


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
        if array.dtype not in SCALAR_OF_DTYPE and name in body.reads:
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
                if array.dtype not in SCALAR_OF_DTYPE:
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


def _sized_by_data(body: Body, varying: set[str], supplied: Mapping[str, object]) -> Iterator[str]:
    """Nodes whose result's size depends on the values named in `varying`, which grows as they spread."""
    for node in body.nodes:
        translator = None if node.operator in supplied else TRANSLATORS.get(node.operator)
        reads = {"Shape": (), "Size": (), "CastLike": node.inputs[:1], "Compress": node.inputs[1:]}
        if not varying.isdisjoint(reads.get(node.operator, node.reads)):
            if translator is not None and Selector in translator.forms.values():
                yield f"node {node.label}: {DEPENDS_ON_DATA}"
            if translator is not None and not node.bodies:  # What a body reads, it may read only for its shape.
                varying.update(node.outputs)
