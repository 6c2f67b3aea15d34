"""Getting bytes from files and into them: bounded reads, text in any Unicode encoding, atomic writes."""

import contextlib
import json
import os
import secrets
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from ir import limits
from ir.errors import FormatError, brief

HEAD_BYTES = 1 << 16
"""How much of a file is looked at to tell its format."""

FilePath = str | os.PathLike[str]

_CHUNK_BYTES = 1 << 24


@dataclass(frozen=True)
class Source:
    """The content of a file or a stream."""

    data: bytes
    name: str
    """What messages call it."""
    path: Path | None = None
    """Where it lies, for formats that keep other files beside it. None for a stream."""

    @cached_property
    def head(self) -> str:
        """The first characters after any white space. Binary data gives nonsense, never an error."""
        return decode_head(self.data).lstrip()

    @cached_property
    def text(self) -> str:
        return decode_text(self.data, self.name)


def as_path(given: Any) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in os.fsdecode(given):
        raise FormatError(f"expected the path of a file, got {brief(given)}")
    return Path(os.fsdecode(given))


def read_file(path: FilePath) -> Source:
    path = as_path(path)
    try:
        with open(path, "rb") as stream:
            if not (size := os.fstat(stream.fileno()).st_size):
                return Source(read_stream(stream, str(path)).data, str(path), path)
            if size > limits.file_bytes:
                raise FormatError(f"{path} holds {limits.exceeded('file_bytes', size, 'bytes')}")
            return Source(stream.read(), str(path), path)
    except MemoryError:
        raise FormatError(f"{path} does not fit in memory") from None
    except OSError as error:
        raise FormatError(f"cannot read {brief(str(path), 200)}: {error.strerror or error}") from None


def read_stream(stream: IO[bytes], name: str) -> Source:
    chunks, size = [], 0
    try:
        while chunk := stream.read(_CHUNK_BYTES):
            if (size := size + len(chunk)) > limits.stream_bytes:
                raise FormatError(f"{name} holds over {limits.stream_bytes:,} bytes; {limits.advice('stream_bytes')}")
            chunks.append(chunk)
        return Source(b"".join(chunks), name)
    except MemoryError:
        chunks.clear()
        raise FormatError(f"{name} does not fit in memory") from None


def require_unpackable(size: int, what: str, held: int = 0) -> None:
    """Call this before making `size` bytes out of the `held` ones of a file."""
    if size - held > limits.unpacked_bytes:
        excess = limits.exceeded("unpacked_bytes", size - held, "bytes more than the file holds")
        raise FormatError(f"{what} unpacks to {excess}")


def decode_text(data: bytes, name: str = "the text") -> str:
    """Reads UTF-8, UTF-16 and UTF-32, with or without a byte-order mark."""
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise FormatError(
            f"{name}, line {line}: expected {encoding.upper().removesuffix('-SIG')} text,"
            f" got the byte 0x{error.object[error.start]:02x}; save the file as UTF-8"
        ) from None


def decode_head(data: bytes) -> str:
    return data[:HEAD_BYTES].decode(json.detect_encoding(data), "replace")


def write_file(path: FilePath, data: bytes) -> None:
    """Replaces a file in one step, so that a failure leaves the old one whole. Follows symbolic links."""
    path = as_path(path)
    try:
        # A device or a pipe must be written to, not replaced.
        if path.is_char_device() or path.is_fifo() or path.is_block_device():
            path.write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise FormatError(f"cannot write {brief(str(path), 200)}: {error.strerror or error}") from None


def _replace(path: Path, data: bytes) -> None:
    mode = None
    # Opening it refuses a read-only file, and does not race with other writers as asking whether it exists would.
    with contextlib.suppress(FileNotFoundError), open(path, "r+b") as old:
        mode = stat.S_IMODE(os.fstat(old.fileno()).st_mode)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as stream:
            if mode is not None:
                os.chmod(temporary, mode)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
