"""CipherCore's JSON: contexts, and the typed values that are their inputs and results."""

from ir.formats.ciphercore.reader import loads
from ir.formats.ciphercore.typed_values import decode_value, encode_value
from ir.formats.ciphercore.writer import dumps

__all__ = ["decode_value", "dumps", "encode_value", "loads"]
