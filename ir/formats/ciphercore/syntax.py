"""Taking untrusted JSON apart, and the conventions that all parts of the format share."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ir.errors import FormatError, brief, count, suggest

Json = Any

VERSION = 2
READABLE_VERSIONS = (1, 2)


def parse(text: str | bytes | bytearray, what: str) -> Json:
    try:
        return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except ValueError as error:
        raise FormatError(f"{what} is not valid JSON: {error}; check that the file is whole") from None
    except RecursionError:
        raise FormatError(f"{what} nests its JSON too deeply") from None


def compact(data: Json) -> str:
    return json.dumps(data, separators=(",", ":"))


def wrap(data: Json) -> Json:
    """The envelope around a context or a constant, which holds its content as a string."""
    return {"version": VERSION, "data": compact(data)}


def unwrap(given: Json, what: str) -> tuple[int, Json]:
    """The version and the content of an envelope."""
    version, data = fields(given, what, "version", "data")
    if type(version) is not int or version not in READABLE_VERSIONS:
        raise FormatError(f"the version of {what} must be 1 or 2, got {brief(version)}")
    if type(data) is not str:
        raise FormatError(f"the data of {what} must be a string that holds JSON, got {brief(data)}")
    return version, parse(data, f"the data of {what}")


def fields(given: Json, what: str, *keys: str) -> list[Json]:
    """The values of an object's required keys. Other keys are ignored, as CipherCore ignores them."""
    if type(given) is not dict:
        raise FormatError(f"{what} must be an object with the keys {', '.join(keys)}, got {brief(given)}")
    try:
        return [given[key] for key in keys]
    except KeyError as error:
        raise FormatError(f"{what} lacks the key {error}") from None


def variant(given: Json, what: str, known: Collection[str]) -> tuple[str, Json]:
    """The name and the argument of `{"Name": argument}`. A bare `"Name"` has the argument None."""
    if type(given) is str:
        name, argument = given, None
    elif type(given) is dict and len(given) == 1:
        ((name, argument),) = given.items()
    else:
        raise FormatError(f"{what} must be a name or an object with one key, got {brief(given)}")
    return choice(name, what, known), argument


def choice(given: Json, what: str, known: Collection[str]) -> str:
    if type(given) is not str or given not in known:
        raise FormatError(f"{what} cannot be {brief(given)}{suggest(given if type(given) is str else None, known)}")
    return given


def no_argument(given: Json, name: str) -> None:
    if given is not None:
        raise FormatError(f"{name} takes no argument, got {brief(given)}")


def items(given: Json, what: str, length: int | None = None) -> list[Json]:
    if type(given) is not list or length not in (None, len(given)):
        wanted = "a list" if length is None else f"a list of {count(length, 'item')}"
        raise FormatError(f"{what} must be {wanted}, got {brief(given)}")
    return given


def unsigned(given: Json, what: str, bits: int = 64) -> int:
    if type(given) is not int or given < 0 or given >> bits:
        raise FormatError(f"{what} must be an integer from 0 to 2^{bits} - 1, got {brief(given)}")
    return given


def signed(given: Json, what: str) -> int:
    if type(given) is not int or not -(2**63) <= given < 2**63:
        raise FormatError(f"{what} must be an integer from -2^63 to 2^63 - 1, got {brief(given)}")
    return given


def flag(given: Json, what: str) -> bool:
    if type(given) is not bool:
        raise FormatError(f"{what} must be true or false, got {brief(given)}")
    return given


def string(given: Json, what: str) -> str:
    if type(given) is not str:
        raise FormatError(f"{what} must be a string, got {brief(given)}")
    try:
        given.encode()
    except UnicodeEncodeError:
        raise FormatError(f"{what} must be valid Unicode, got {brief(given)}") from None
    return given


def listing(places: Mapping[str, Sequence[str]]) -> str:
    """The tail of a message: a line for each problem, with all the places that have it."""
    return "".join(f"\n  {'; '.join(where)}: {problem}" for problem, where in places.items())
