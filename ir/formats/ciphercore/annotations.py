"""The annotations that guide CipherCore's MPC compiler. We keep them, and never act on them."""

from ir.formats.ciphercore import syntax
from ir.formats.ciphercore.syntax import Json

ON_NODES = ("AssociativeOperation", "Private", "Send", "PRFMultiplication", "PRFB2A", "PRFTruncate", "MpcCall")
ON_GRAPHS = ("AssociativeOperation", "OneBitState", "SmallState")


def checked_annotation(given: Json, known: tuple[str, ...]) -> Json:
    name, argument = syntax.variant(given, "an annotation", known)
    if name == "Send":
        return {name: [syntax.unsigned(party, "a party") for party in syntax.items(argument, "Send's parties", 2)]}
    syntax.no_argument(argument, name)
    return name
