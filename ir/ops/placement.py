"""Where a value lies on a mesh of devices."""

from typing import Annotated, Any

from ir.core.registry.signature import primitive
from ir.core.registry.traits import Trait
from ir.errors import GraphError, brief
from ir.padding.rules import pads_by, unchanged
from ir.types import Type, as_items

MeshAxes = str | tuple[str, ...] | None


def _as_mesh_axes(given: Any) -> MeshAxes:
    if given is None or isinstance(given, str):
        return given
    if not all(isinstance(name, str) for name in as_items(given, "mesh axes")):
        raise GraphError(f"expected None, the name of a mesh axis, or a list of those, got {brief(given)}")
    return tuple(given)


@primitive("WithSharding", traits=Trait.COMPLEX)
def with_sharding(a: Type, *, axes: tuple[Annotated[MeshAxes, _as_mesh_axes], ...]) -> Type:
    """The operand. Under `mesh=`, the leading axes of its arrays are divided among these mesh axes, or not for None."""
    for leaf in a.leaves():
        if leaf.rank < len(axes):
            raise GraphError(f"got {len(axes)} axes for {leaf}")
    return a


with_sharding.rule("numpy")(lambda walk, a, *, axes: a)


pads_by(unchanged, with_sharding)
