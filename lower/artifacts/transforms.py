"""Telling a caller which transforms a stored module lacks, where JAX's own error would not say what to try.

A primitive that does nothing stands on either side of the module, so a transform meets it first.
"""

from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ir.errors import UnsupportedError


def marked(arrays: Any, name: str) -> Any:
    return jax.tree.map(lambda array: _value.bind(array, name=name, is_differentiated=False), arrays)


def _refuse(name: str, what: str) -> NoReturn:
    raise UnsupportedError(f"the modules that {name} stores cannot take {what}; load it with relower=True")


def _value_jvp(primals: Any, tangents: Any, *, name: str, is_differentiated: bool) -> Any:
    if is_differentiated:
        _refuse(name, "a second derivative")
    return _value.bind(*primals, name=name, is_differentiated=True), _tangent.bind(*tangents, name=name)


_value, _tangent = Primitive("stored_module_value"), Primitive("stored_module_tangent")
_value.def_impl(lambda array, **_: array)
mlir.register_lowering(_value, lambda context, array, **_: [array])
ad.primitive_jvps[_value] = _value_jvp
# Reverse mode transposes a tangent away, so one that runs is of forward mode.
_tangent.def_impl(lambda array, *, name: _refuse(name, "forward-mode derivatives"))
mlir.register_lowering(_tangent, lambda context, array, *, name: _refuse(name, "forward-mode derivatives"))
ad.deflinear2(
    _tangent,
    lambda cotangent, _, *, name: [_value.bind(ad.instantiate_zeros(cotangent), name=name, is_differentiated=True)],
)
for _each in _value, _tangent:
    _each.def_abstract_eval(lambda array, **_: array)
    batching.primitive_batchers[_each] = lambda arrays, axes, *, name, **_: _refuse(name, "vmap")
