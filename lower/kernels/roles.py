"""The derivatives of a product among three arrays, any two of which give the third."""

from collections.abc import Callable, Sequence
from typing import Any

from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad


def define_derivatives(
    primitive: Primitive, roles: Sequence[Any], apply: Callable[..., Array], indices: int = 0
) -> None:
    """Makes each derivative of the primitive a call of `apply`, which takes the primitive's own arguments.

    Those are two arrays in the order of their roles, then so many arrays of `indices`, and `role=` for the one to give.
    """

    def transpose(cotangent: Any, first: Any, second: Any, *fixed: Array, role: Any, **settings: Any) -> list[Any]:
        given = [each for each in roles if each != role]
        arrays = {role: cotangent, given[0]: first, given[1]: second}

        def slope(wanted: Any) -> Array | None:
            if isinstance(cotangent, ad.Zero) or not ad.is_undefined_primal(arrays[wanted]):
                return None
            return apply(*(arrays[each] for each in roles if each != wanted), *fixed, role=wanted, **settings)

        return [*map(slope, given), *[None] * indices]

    ad.defjvp(
        primitive,
        lambda tangent, first, second, *fixed, **settings: apply(tangent, second, *fixed, **settings),
        lambda tangent, first, second, *fixed, **settings: apply(first, tangent, *fixed, **settings),
        *[None] * indices,
    )
    ad.primitive_transposes[primitive] = transpose
