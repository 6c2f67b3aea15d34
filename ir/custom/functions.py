"""Calling a user's function with the attributes that its signature names."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ir.custom.attributes import python_name
from ir.errors import DefinitionError, Error, brief


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


class UserFunction:
    """A kernel, a gradient or the like. It takes `arguments` by position, and any of `attrs` by keyword."""

    def __init__(self, role: str, function: Callable[..., Any], arguments: Sequence[str], attrs: Iterable[str]) -> None:
        if not callable(function):
            raise DefinitionError(f"{role}: expected a function, got {brief(function)}")
        self.role = role
        self._function = function
        self._keywords: dict[str, str] = {}
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # Some functions written in C have none.
            return
        parameters = signature.parameters.values()
        by_position = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        taken = {p.name for p in by_position[: len(arguments)] if p.kind is p.POSITIONAL_OR_KEYWORD}
        named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)} - taken
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        for name in attrs:
            if python_name(name) in named:
                self._keywords[name] = python_name(name)
            elif takes_all and name not in taken:
                self._keywords[name] = name
        try:
            signature.bind(*arguments, **dict.fromkeys(self._keywords.values()))
        except TypeError as error:
            raise DefinitionError(
                f"{role}: it must take ({', '.join(arguments)}) by position, and besides only attributes by keyword,"
                f" but it takes {signature}: {error}"
            ) from None

    def __call__(self, arguments: Sequence[Any], attrs: Mapping[str, Any], convert: Callable[[Any], Any]) -> Any:
        keywords = {keyword: convert(attrs[name]) for name, keyword in self._keywords.items()}
        return self._function(*arguments, **keywords)
