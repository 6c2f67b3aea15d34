"""How much host memory a call takes at its peak. This needs Linux and its C library."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path

_PROCESS = Path("/proc/self")


def peak_megabytes(call: Callable[[], object]) -> float | None:
    """Calls it once. A library that keeps a pool of its own shows only what it adds to that pool."""
    try:
        ctypes.CDLL(None).malloc_trim(0)
        (_PROCESS / "clear_refs").write_text("5")  # Resets the high-water mark.
    except (AttributeError, OSError, TypeError):
        call()
        return None
    before = _kilobytes("VmRSS")
    result = call()  # Held, since the kernel updates the mark lazily.
    peak = _kilobytes("VmHWM")
    del result
    return max(0, peak - before) * 1024 / 1e6


def _kilobytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", (_PROCESS / "status").read_text())[0])
