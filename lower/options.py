"""The options of `lower.compile`, checked."""

import typing
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import jax
from jax import lax

from ir.errors import InputError, UnsupportedError, brief
from ir.rewrite.optimizer import checked_patterns
from ir.rewrite.pattern import Pattern
from ir.rewrite.patterns import default_patterns

Checks = Literal["raise", "status", "off"]
Precision = Literal["highest", "high", "default"]

_EXTRAS = {"gpu": "cuda", "cuda": "cuda", "tpu": "tpu"}


@dataclass(frozen=True)
class Options:
    device: Any
    checks: Checks
    precision: lax.Precision
    x32: bool
    patterns: list[Pattern] | None
    """None to lower the graph as it stands."""
    fast_math: bool

    @classmethod
    def checked(
        cls,
        *,
        device: Any,
        checks: Checks,
        precision: Precision | lax.Precision,
        x32: bool,
        optimize: bool,
        patterns: Iterable[Pattern] | None,
        fast_math: bool,
    ) -> "Options":
        _require_choice("checks", checks, typing.get_args(Checks))
        if not isinstance(precision, lax.Precision):
            _require_choice("precision", precision, typing.get_args(Precision))
            precision = lax.Precision[precision.upper()]
        for option, flag in (("x32", x32), ("optimize", optimize), ("fast_math", fast_math)):
            _require_choice(option, flag, (False, True))
        own = checked_patterns(patterns or (), fast_math)
        if own and not optimize:
            raise InputError("optimize=False runs no patterns; leave out one of the two options")
        defaults = [each for each in default_patterns() if all(each.name != other.name for other in own)]
        chosen = checked_patterns([*own, *defaults], fast_math) if optimize else None
        return cls(find_device(device), checks, precision, x32, chosen, fast_math)


def _require_choice(option: str, given: Any, choices: tuple[Any, ...]) -> None:
    if given not in choices:
        raise InputError(f"{option}: expected one of {', '.join(map(repr, choices))}, got {brief(given)}")


def find_device(device: Any) -> Any:
    """The JAX device that a user means. An absent one is an error, never a fall back to the CPU."""
    if device is None or isinstance(device, jax.Device):
        return device
    _require_choice("device", device, ("cpu", *_EXTRAS))
    try:
        return jax.local_devices(backend=device)[0]
    except RuntimeError:
        hint = f"; install its support with `pip install '.[{_EXTRAS[device]}]'` in a clone" if device != "cpu" else ""
        raise UnsupportedError(f"JAX finds no {device} device, only {jax.default_backend()}{hint}") from None
