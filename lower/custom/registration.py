"""`lower.register_op`."""

from collections.abc import Callable, Mapping
from typing import Any

from ir.core.registry import table
from ir.custom.definition import OpDefinition, OpDefinitionBuilder
from ir.custom.op import CustomOp, require_free_name
from ir.custom.padding import Padding, with_padding
from ir.custom.subgraphs import DefinedSubgraphOp, FreeSubgraphOp
from ir.errors import DefinitionError, brief
from lower.custom.kernels import Function, KernelOp


def register_op(
    definition: OpDefinition | OpDefinitionBuilder | str,
    kernel: Function | None = None,
    *,
    numpy: Function | None = None,
    build: Function | None = None,
    gradient: Function | None = None,
    platforms: Mapping[str, Function] | None = None,
    padding: Padding = None,
    **specs: Any,
) -> Any:
    """Adds an op, and returns it as a function of nodes. Without a meaning, this is a decorator for the kernel.

    Each function takes the op's inputs by position, with a list for `N * T`, and by keyword those attributes that
    its signature names.

    Args:
        definition: an `ir.OpDefinition`, its builder, or a name with the keywords of `ir.OpDefinition` as `specs`.
        kernel: a JAX function.
        numpy: what `ir.evaluate` runs. Without a kernel, compiled programs run it through a host callback.
        build: in place of those, a function of nodes that builds the op from others, once per signature.
            With a bare name for a definition, its operands may be of any types.
        gradient: `gradient(cotangent, output, *inputs)` gives the cotangent of each input, or None for zero.
        platforms: JAX kernels that replace the default on "cpu", "gpu", "cuda", "rocm" or "tpu".
        padding: how the op stays exact under `buckets`. "elementwise" or "rows" says what each part of the result
            follows from, and a number is one that leaves the true result as it is when the operands are padded with it.
    """
    if isinstance(definition, str) and build is not None and not (specs or kernel or numpy or gradient or platforms):
        require_free_name(definition)
        return table.register(with_padding(FreeSubgraphOp(definition, build), padding))
    defined = _as_definition(definition, specs)
    require_free_name(defined.name)
    if build is not None:
        if kernel or numpy or gradient or platforms:
            raise DefinitionError(f"{defined.name}: build= is the op's whole meaning, so it takes no other function")
        return table.register(with_padding(DefinedSubgraphOp(defined, build), padding))

    def with_kernel(kernel: Callable[..., Any] | None) -> CustomOp:
        return table.register(with_padding(KernelOp(defined, kernel, numpy, gradient, platforms or {}), padding))

    if kernel is None and numpy is None:
        return with_kernel
    return with_kernel(kernel)


def _as_definition(given: Any, specs: Mapping[str, Any]) -> OpDefinition:
    if isinstance(given, str) and specs:
        return OpDefinition(given, **specs)
    if isinstance(given, OpDefinition | OpDefinitionBuilder) and not specs:
        return given.build() if isinstance(given, OpDefinitionBuilder) else given
    raise DefinitionError(
        f"expected an ir.OpDefinition, or else a name with inputs= and outputs=, got {brief(given)}"
        f"{' and ' + ', '.join(specs) if specs else ''}; for an op without a definition, use lower.wrap(fn, name=...)"
    )
