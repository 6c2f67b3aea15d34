"""The options of `lower.compile`, checked."""

import os
import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
from jax import lax

from ir.errors import InputError, UnsupportedError, brief
from ir.formats.storage import FilePath
from ir.passes.precision import half_type
from ir.rewrite.optimizer import checked_patterns
from ir.rewrite.pattern import Pattern
from ir.rewrite.patterns import default_patterns
from ir.types import ScalarType, Type
from lower.calls.cache import Cache, default_folder
from lower.passes.pipeline import Request
from lower.runtime.sharding import Sharding, address_of, device_at

Checks = Literal["raise", "deferred", "status", "off"]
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
    cache: Cache | None = None
    sharding: Sharding | None = None
    donate: tuple[str | int, ...] = ()
    buckets: Any = None
    pad_values: Any = None
    strict: bool = False
    dtype: ScalarType | None = None
    on_device: bool | tuple[str | int, ...] = False

    @property
    def is_placed(self) -> bool:
        return self.device is not None or self.sharding is not None

    def request(self, types: Sequence[Type], *, is_exported: bool = False) -> Request:
        return Request(types, self.patterns, self.fast_math, self.dtype, is_exported)

    def __reduce__(self) -> tuple[Any, ...]:
        """Devices and the default patterns belong to a process, so a pickle names them."""
        defaults = default_patterns()
        patterns = None if self.patterns is None else [p.name if p in defaults else p for p in self.patterns]
        return _unpickled, (vars(self) | {"device": self.device and address_of(self.device), "patterns": patterns},)

    @classmethod
    def checked(
        cls,
        *,
        device: Any = None,
        checks: Checks = "raise",
        precision: Precision | lax.Precision = "highest",
        x32: bool = False,
        optimize: bool = True,
        patterns: Iterable[Pattern] | None = None,
        fast_math: bool = False,
        cache: bool | FilePath = False,
        mesh: Any = None,
        shardings: Any = None,
        donate: Iterable[str | int] = (),
        buckets: Any = None,
        pad_values: Any = None,
        strict: bool = False,
        dtype: str | ScalarType | None = None,
        on_device: bool | Iterable[str | int] = False,
    ) -> "Options":
        _require_choice("checks", checks, typing.get_args(Checks))
        if not isinstance(precision, lax.Precision):
            _require_choice("precision", precision, typing.get_args(Precision))
            precision = lax.Precision[precision.upper()]
        for option, flag in (("x32", x32), ("optimize", optimize), ("fast_math", fast_math), ("strict", strict)):
            _require_choice(option, flag, (False, True))
        own = checked_patterns(patterns or (), fast_math)
        if own and not optimize:
            raise InputError("optimize=False runs no patterns; leave out one of the two options")
        defaults = [each for each in default_patterns() if all(each.name != other.name for other in own)]
        chosen = checked_patterns([*own, *defaults], fast_math) if optimize else None
        sharding = None if mesh is None and shardings is None else Sharding(mesh, shardings or {})
        if sharding is not None and not isinstance(sharding.mesh, jax.sharding.Mesh):
            raise InputError("mesh: expected one with devices; lower.check_target compiles without them")
        if sharding is not None and device is not None:
            raise InputError("a mesh names its own devices; leave out device=")
        if sharding is not None and checks == "deferred":
            raise InputError('checks="deferred" raises from a callback, which would hang a mesh; use checks="status"')
        if buckets is None and pad_values is not None:
            raise InputError("pad_values needs buckets, which say what to pad to")
        if buckets is None and on_device:
            raise InputError("on_device needs buckets; without them every result stays on the device")
        kept = on_device if isinstance(on_device, bool) else _as_labels(on_device)
        serving = _as_cache(cache), sharding, _as_labels(donate), buckets, pad_values, strict
        half = None if dtype is None else half_type(dtype)
        return cls(find_device(device), checks, precision, x32, chosen, fast_math, *serving, half, kept)


def _as_labels(given: Any) -> tuple[str | int, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _unpickled(fields: dict[str, Any]) -> Options:
    defaults = {each.name: each for each in default_patterns()}
    fields["patterns"] = fields["patterns"] and [defaults.get(each, each) for each in fields["patterns"]]
    fields["device"] = fields["device"] and device_at(fields["device"])
    return Options(**fields)


def _as_cache(given: bool | FilePath | None) -> Cache | None:
    if not isinstance(given, bool | str | os.PathLike | None):
        raise InputError(f"cache: expected True, False or a folder, got {brief(given)}")
    return None if not given else Cache(default_folder() if given is True else Path(given))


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
