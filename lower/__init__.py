"""Compiles the graphs of `ir` to XLA, as plain JAX functions.

Names load on first use, so that importing the package, or asking the command for help, does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lower import geometric, onnx, sciml, testing
    from lower.artifacts.exporting import export
    from lower.artifacts.loading import load_exported
    from lower.calls.compiler import Compiled, compile
    from lower.calls.padded_arrays import PaddedArray
    from lower.custom.registration import register_op
    from lower.custom.wrapping import wrap
    from lower.targets.checking import check_target

try:
    from ir import op_scope as _op_scope  # noqa: F401  A name that only our `ir` has.
except ImportError as error:
    raise ImportError(
        f"lower cannot import its own `ir` package ({error}). PyPI's unrelated `ir` has the same name, and takes its"
        " place if both are installed; run `pip uninstall ir` and install lower again, or keep them in two environments"
    ) from error

from lower.lowering import lending as _lending  # noqa: F401  It gives the interpreter its derivatives.

_HOMES = {
    "register_op": "lower.custom.registration",
    "wrap": "lower.custom.wrapping",
    "Compiled": "lower.calls.compiler",
    "PaddedArray": "lower.calls.padded_arrays",
    "compile": "lower.calls.compiler",
    "export": "lower.artifacts.exporting",
    "load_exported": "lower.artifacts.loading",
    "check_target": "lower.targets.checking",
}

__all__ = [
    "Compiled",
    "PaddedArray",
    "check_target",
    "compile",
    "export",
    "geometric",
    "load_exported",
    "onnx",
    "register_op",
    "sciml",
    "testing",
    "wrap",
]


def __getattr__(name: str) -> Any:
    if name not in __all__ and name != "torch":  # In `__all__`, it would shadow PyTorch under `import *`.
        raise AttributeError(f"module 'lower' has no attribute {name!r}")
    if name not in _HOMES:
        return importlib.import_module(f"lower.{name}")
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
