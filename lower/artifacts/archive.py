"""The zip file of an artifact: a JSON manifest, and then the members that it names."""

import json
import os
import zipfile
from collections.abc import Mapping
from typing import IO, Any

from ir.errors import FormatError, brief
from ir.formats import storage
from ir.formats.storage import Buffer, FilePath, Source

VERSION = 2
MANIFEST = "lowered.json"

_ZIP_START, _ZIP_END = b"PK\x03\x04", b"PK\x05\x06"
_FIRST_NAME_AT, _END_RECORD_BYTES = 30, 22


def recognises(source: Source) -> bool:
    return source.start.startswith(_ZIP_START) and source.start.startswith(MANIFEST.encode(), _FIRST_NAME_AT)


def write(path: FilePath, manifest: Mapping[str, Any], members: Mapping[str, Any]) -> None:
    """Members are buffers. They are stored as they are, since weights hardly compress."""
    with storage.writing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, data in {MANIFEST: json.dumps({"version": VERSION, **manifest}, indent=1), **members}.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data)


def read(source: Source) -> tuple[dict[str, Any], dict[str, Buffer]]:
    """The manifest and the members, all of which have passed their checksums."""
    if not source.start or not _ZIP_START.startswith(source.start[:4]):
        got = f"content that starts with {brief(source.head[:40])}" if source.start else "an empty file"
        raise FormatError(f"{source.name}: expected an artifact from lower.export, got {got}")
    with source.open() as stream:
        size = stream.seek(0, os.SEEK_END)
        if _is_cut_short(stream, size):
            raise FormatError(f"{source.name} is truncated: it ends after {size} bytes; copy it again")
        members = _read_members(stream, size, source.name)
    if MANIFEST not in members:
        if recognises(source):
            raise damaged(source.name, f"its directory lacks {MANIFEST}")
        raise FormatError(f"{source.name}: expected an artifact from lower.export, got a zip file without {MANIFEST}")
    return _read_manifest(members.pop(MANIFEST).tobytes(), source.name), members


def damaged(name: str, cause: str) -> FormatError:
    return FormatError(f"{name} is damaged ({cause}); copy it again, or export the graph again")


def _is_cut_short(stream: IO[bytes], size: int) -> bool:
    stream.seek(max(0, size - _END_RECORD_BYTES - 0xFFFF))  # A comment may follow the record.
    tail = stream.read()
    end = tail.rfind(_ZIP_END)
    return end < 0 or len(tail) - end < _END_RECORD_BYTES


def _read_members(stream: IO[bytes], size: int, name: str) -> dict[str, Buffer]:
    try:
        with zipfile.ZipFile(stream) as archive:
            entries = archive.infolist()
            storage.require_unpackable(sum(entry.file_size for entry in entries), f"{name} is damaged, or it", size)
            return {entry.filename: _read_member(archive, entry) for entry in entries}
    except FormatError:
        raise
    except MemoryError:
        raise FormatError(f"{name} does not fit in memory") from None
    except Exception as error:  # Which class it is depends on the field that was hit.
        raise damaged(name, str(error)[:200] or "a member ends early") from None


def _read_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Buffer:
    """Unpacks no more than the entry states. `ZipFile.read` does, and so does any read of bzip2 or LZMA."""
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{brief(entry.filename)} is neither stored nor deflated")
    with archive.open(entry) as stream:
        data = storage.read_buffer(stream, entry.file_size)
        stream.read(1)  # Reaching the end verifies the checksum.
        return data


def _read_manifest(data: bytes, name: str) -> dict[str, Any]:
    try:
        manifest = json.loads(data)
    except (ValueError, RecursionError):
        raise damaged(name, f"{MANIFEST} is not JSON") from None
    version = manifest.get("version") if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1:
        raise damaged(name, f"expected a version from 1 to {VERSION}, got {brief(version)}")
    if version > VERSION:
        raise FormatError(
            f"{name} is an artifact of version {version}, which is newer than this release reads ({VERSION});"
            " upgrade lower"
        )
    return dict(manifest)
