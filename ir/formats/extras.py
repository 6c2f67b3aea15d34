"""Importing the libraries that only some formats need."""

import importlib
from typing import Any

from ir.errors import UnsupportedError


def require(module: str, extra: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"cannot import {module} ({error}); install it with `pip install '.[{extra}]'` in a clone"
        ) from None
