"""The input types that modules are lowered for: symbolic ones, or those that a user lists."""

import functools
import itertools
import operator
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from ir.core.graph import Graph
from ir.core.node import Node
from ir.errors import Error, GraphError, InputError, UnsupportedError, brief, suggest
from ir.formats.models import Model
from ir.passes.specialize import describe_input, input_bindings
from ir.types import Dim, Type, as_dim, as_type
from ir.types.dimensions import bound_dim, dimension_names, dims_of, paired_dims, substitute
from ir.types.formulas import evaluate
from lower.artifacts.assumptions import Assumptions

MAX_SYMBOLIC_SIZE = 2**31 - 1
"""Rules index a symbolic axis with `int32`."""

_OFFSET = 2**62
_RELATIONS = {">=": operator.ge, "<=": operator.le, "==": operator.eq}
_SYMBOL = re.compile(r"(?!(?:min|max|mod|floordiv|non_negative)$)[A-Za-z][A-Za-z0-9_]*")


def symbolic_types(types: Sequence[Type], constraints: Sequence[str], assumed: Assumptions) -> list[Type]:
    """With a JAX dimension variable for each name that follows from no others, and for each unknown dimension."""
    names = dimension_names(types)
    spare = (symbol for number in itertools.count() if (symbol := f"size{number}") not in names)
    free = [name for name in names if name not in assumed.derived]
    named = {name: name if _SYMBOL.fullmatch(name) and name not in assumed.joined else next(spare) for name in free}
    unknown = [next(spare) for dim in dims_of(types) if dim is None]
    for constraint in constraints:
        for word in re.findall(r"\w+", constraint):
            if _SYMBOL.fullmatch(word) and word not in names:
                raise InputError(f"constraints: no input has a dimension named {word!r}{suggest(word, names)}")

    def sizes_in(scope: jax.export.SymbolicScope) -> dict[str, Any]:
        sizes = {name: jax.export.symbolic_shape(symbol, scope=scope)[0] for name, symbol in named.items()}
        sizes |= {name: sizes[name] - evaluate(rest, sizes) for name, rest in assumed.joined.items()}
        return sizes | {name: evaluate(formula, sizes) for name, formula in assumed.derived.items()}

    unbounded = sizes_in(jax.export.SymbolicScope())
    restated = {name: f"({unbounded[name]})" for name in (*assumed.derived, *assumed.joined)}
    bounds = [re.sub(r"\w+", lambda word: restated.get(word[0], word[0]), each) for each in constraints]
    bounds += [f"{evaluate(margin, unbounded)} >= 0" for margin in (*assumed.margins, *assumed.joined)]
    bounds += [f"{symbol} <= {MAX_SYMBOLIC_SIZE}" for symbol in (*named.values(), *unknown)]
    try:
        scope = jax.export.SymbolicScope(bounds)
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"constraints: {error}") from None
    sizes = sizes_in(scope)

    def symbolic(dim: Dim) -> Any:
        return jax.export.symbolic_shape(unknown.pop(0), scope=scope)[0] if dim is None else evaluate(dim, sizes)

    return [of.map(symbolic, lambda scalar: scalar) for of in types]


def broken_constraint(constraints: Sequence[str], sizes: Mapping[str, Dim]) -> str | None:
    """The first that does not hold for these sizes. JAX would find it too, but only as a failure of its compiler."""
    for constraint in constraints:
        left, relation, right = re.split("([<>=]=)", re.sub(r"\w+", lambda w: str(sizes.get(w[0], w[0])), constraint))
        # JAX's parser does the arithmetic, but takes no negative result.
        if not _RELATIONS[relation](*jax.export.symbolic_shape(f"{left} + {_OFFSET}, {right} + {_OFFSET}")):
            return constraint
    return None


def sample_types(types: Sequence[Type], constraints: Sequence[str], assumed: Assumptions) -> list[Type] | None:
    """Sizes that a symbolic module must be able to take, unless the constraints rule out all that are tried."""
    for size in (2**power for power in (*range(3, 16), 2, 1)):
        sizes = dict.fromkeys(dimension_names(types), size)
        sizes |= {name: evaluate(formula, sizes) for name, formula in assumed.derived.items()}
        if assumed.hold_for(sizes) and broken_constraint(constraints, sizes) is None:
            closed = functools.partial(_sample_dim, sizes, size)
            return [of.map(closed, lambda scalar: scalar) for of in types]
    return None


def _sample_dim(sizes: Mapping[str, int], unknown: int, dim: Dim) -> Dim:
    return unknown if dim is None else bound_dim(dim, sizes)


def symbolic_refusal(error: Exception, suspect: Node | None = None) -> UnsupportedError:
    """Any rule may trip over a symbolic size, in any way. The `suspect` is named if the error has no node."""
    node = getattr(error, "node", None)
    node = node if isinstance(node, Node) else suspect
    where = "the graph" if node is None else node.describe()
    cause = (error.cause if isinstance(error, Error) else str(error)).strip().partition("\n")[0][:300]
    advice = "list the sizes to serve with signatures="
    if isinstance(error, jax.errors.InconclusiveDimensionOperation):
        advice += ', or state their bounds, as in constraints=["length >= 3"]'
    return UnsupportedError(f"cannot export {where} with symbolic sizes ({cause}); {advice}")


def listed_inputs(model: Model, signature: Any) -> list[Any]:
    """Gives what a signature says of each input. It is a list, or a dict of dimensions' sizes and inputs' types."""
    if not isinstance(signature, Mapping):
        return model.order(signature if isinstance(signature, list | tuple) else [signature], {})
    inputs = model.outline.inputs
    names = dimension_names([node.type for node in inputs])
    input_names = [node.name for node in inputs if node.name is not None]
    bindings = {name: as_dim(item) for name, item in signature.items() if name in names and not isinstance(item, Type)}
    given = {name: item for name, item in signature.items() if name not in bindings}
    for name in given:
        if name not in input_names:
            raise InputError(f"no dimension or input is named {brief(name)}{suggest(name, [*names, *input_names])}")
    declared = [None if node.name in model.undeclared else substitute(node.type, bindings) for node in inputs]
    return [given.get(node.name, of) for node, of in zip(inputs, declared, strict=True)]


def listed_types(graph: Graph, signature: Any) -> list[Type]:
    inputs = graph.inputs
    try:
        types = list(map(as_type, listed_inputs(Model(graph), signature)))
        input_bindings(graph, types)
        for position, (node, of) in enumerate(zip(inputs, types, strict=True)):
            if not of.is_concrete:
                raise GraphError(f"it leaves {describe_input(node, position)} open, as {of}")
    except (GraphError, InputError) as error:
        raise InputError(f"the signature {brief(signature, 120)}: {error}") from None
    return types


def common_type(types: Sequence[Type], what: str) -> Type:
    """The type that is unknown wherever these differ."""
    if other := next((of for of in types if paired_dims(types[0], of) is None), None):
        raise InputError(f"signatures may differ only in sizes, but {what} is {types[0]} in one and {other} in another")
    columns = zip(*(dims_of([of]) for of in types), strict=True)
    return types[0].map(lambda dim: dim if len(set(next(columns))) == 1 else None, lambda scalar: scalar)


def with_declared_names(common: Sequence[Type], model: Model, graphs: Sequence[Graph]) -> list[Type]:
    """Gives the graphs' common input types with the model's names, but for any that stands for two sizes in a graph."""
    declared = {node.name: node.type for node in model.outline.inputs if node.name not in model.undeclared}
    names = dims_of(declared.get(node.name, of) for node, of in zip(graphs[0].inputs, common, strict=True))
    sound = {name for name in names if isinstance(name, str)}
    for graph in graphs:
        meanings = set(zip(names, dims_of(node.type for node in graph.inputs), strict=True))
        sound -= {name for name, times in Counter(name for name, _ in meanings).items() if times > 1}
    dims = (name if name in sound else dim for name, dim in zip(names, dims_of(common), strict=True))
    return [of.map(lambda _: next(dims), lambda scalar: scalar) for of in common]
