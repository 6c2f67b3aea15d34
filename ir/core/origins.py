"""Where a node comes from: the user's line of Python, or a place that an importer states."""

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

_stated_origin: ContextVar[str | None] = ContextVar("origin", default=None)

_ROOT = os.path.dirname(sys.modules["ir"].__path__[0])
_OUR_FOLDERS = tuple(os.path.join(_ROOT, package, "") for package in ("ir", "lower"))


@contextlib.contextmanager
def origin(place: str) -> Iterator[None]:
    """Nodes added inside the block come from `place`, such as a node of an imported file."""
    token = _stated_origin.set(place)
    try:
        yield
    finally:
        _stated_origin.reset(token)


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_OUR_FOLDERS)


def users_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and is_ours(frame):
        frame = frame.f_back
    return frame


def current_origin() -> str:
    if (stated := _stated_origin.get()) is not None:
        return stated
    frame = users_frame()
    return f"{frame.f_code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno}" if frame else ""
