"""Slices as JSON. The format's slices select what NumPy's do, but may neither clamp nor be empty."""

from collections.abc import Iterator

from ir.errors import GraphError
from ir.formats.ciphercore import syntax
from ir.formats.ciphercore.syntax import Json
from ir.ops.arrays import SliceElement, expand_slice

Elements = tuple[SliceElement, ...]


def read_slice(given: Json) -> Elements:
    return tuple(map(_read_element, syntax.items(given, "a slice")))


def _read_element(given: Json) -> SliceElement:
    kind, argument = syntax.variant(given, "a slice element", ("SingleIndex", "SubArray", "Ellipsis"))
    if kind == "SingleIndex":
        return syntax.signed(argument, "an index")
    if kind == "SubArray":
        parts = syntax.items(argument, "SubArray", 3)
        return slice(*(None if part is None else syntax.signed(part, "a start, stop or step") for part in parts))
    syntax.no_argument(argument, kind)
    return Ellipsis


def write_slice(elements: Elements) -> Json:
    return list(map(_write_element, elements))


def _write_element(element: SliceElement) -> Json:
    if element is Ellipsis:
        return "Ellipsis"
    if isinstance(element, slice):
        parts = (element.start, element.stop, element.step)
        return {"SubArray": [None if part is None else syntax.signed(part, "a start, stop or step") for part in parts]}
    return {"SingleIndex": syntax.signed(element, "an index")}


def _by_axis(elements: Elements, shape: tuple[int, ...]) -> Iterator[tuple[int | slice, int]]:
    return zip((element for element in expand_slice(elements, len(shape)) if element is not None), shape, strict=True)


def check_slice(elements: Elements, shape: tuple[int, ...]) -> None:
    if None in elements:
        raise GraphError("a slice may not add axes")
    for axis, (element, length) in enumerate(_by_axis(elements, shape)):
        if not isinstance(element, slice):
            continue
        parts = (element.start, element.stop, element.step)
        shown = ":".join("" if part is None else str(part) for part in parts).removesuffix(":")
        if any(part is not None and not -(2**63) <= part < 2**63 for part in parts):
            raise GraphError(f"the slice {shown} needs more than 64 bits")
        if not (visited := _unclamped(element, length)):
            raise GraphError(f"the slice {shown} selects nothing on axis {axis}, of size {length}")
        for index in visited[0], visited[-1]:
            if not 0 <= index < length:
                raise GraphError(
                    f"the slice {shown} reaches index {index} on axis {axis}, of size {length};"
                    " CipherCore's slices do not clamp"
                )


def _unclamped(element: slice, length: int) -> range:
    def position(given: int | None, default: int) -> int:
        return default if given is None else given + length if given < 0 else given

    step = element.step or 1
    start, stop = (0, length) if step > 0 else (length - 1, -1)
    return range(position(element.start, start), position(element.stop, stop), step)


def clamp_slice(elements: Elements, shape: tuple[int, ...]) -> Elements:
    """A slice without new axes that selects the same elements, one or more, and stays in range."""
    return tuple(
        _tight(range(length)[element]) if isinstance(element, slice) else element
        for element, length in _by_axis(elements, shape)
    )


def _tight(visited: range) -> slice:
    first, last = visited[0], visited[-1]
    if first == last:
        return slice(first, first + 1)
    if first < last:
        return slice(first, last + 1, visited.step)
    return slice(first, last - 1 if last else None, visited.step)
