"""The grammar of the specs of attributes, inputs and outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ir.custom import defaults, dtypes
from ir.custom.scanner import Scanner
from ir.errors import DefinitionError, brief, count, suggest
from ir.types import require_type_parts

NAME = r"[A-Za-z]\w*"
_OPEN = r"[ \t\n\v\f\r]*\("


@dataclass(frozen=True)
class AttrSpec:
    text: str
    name: str
    element: str
    """The kind of the value, or of a list's elements: "int", "type" and so on."""
    is_list: bool
    allowed: tuple[str, ...] | None
    minimum: int | None
    default: Any
    """As `ir.custom.defaults` reads it, or None if there is none."""

    @property
    def kind(self) -> str:
        return f"list({self.element})" if self.is_list else self.element

    def violation(self, value: Any) -> str | None:
        """How a value of the right kind breaks the minimum or the allowed set, if it does."""
        if self.minimum is not None and self.is_list and len(value) < self.minimum:
            return f"expected at least {count(self.minimum, 'element')}, got {len(value)}"
        if self.minimum is not None and not self.is_list and value < self.minimum:
            return f"expected at least {self.minimum}, got {value}"
        for item in (value if self.is_list else [value]) if self.allowed else ():
            if self.allowed and (name := dtypes.name_of(item)) not in self.allowed:
                return f"expected one of {', '.join(map(repr, dict.fromkeys(self.allowed)))}, got {brief(name)}"
        return None

    def to_dict(self) -> dict[str, Any]:
        default, allowed = defaults.to_json(self.default), defaults.to_json(self.allowed)
        return {"name": self.name, "type": self.kind, "default": default, "minimum": self.minimum, "allowed": allowed}


@dataclass(frozen=True)
class ArgSpec:
    """An input or an output. Exactly one of `type`, `type_attr` and `type_list_attr` is set."""

    text: str
    name: str
    type: str | None
    type_attr: str | None
    number_attr: str | None
    type_list_attr: str | None
    is_ref: bool

    @property
    def length_attr(self) -> str | None:
        """The attribute that says how many tensors this is, if it is a list."""
        return self.number_attr or self.type_list_attr

    def dtypes_for(self, attrs: Mapping[str, Any]) -> list[dtypes.Dtype]:
        """The dtype of each tensor, given the values of all attributes."""
        if self.type_list_attr:
            return list(attrs[self.type_list_attr])
        dtype = attrs[self.type_attr] if self.type_attr else dtypes.as_dtype(self.type)
        require_type_parts(length := attrs[self.number_attr] if self.number_attr else 1)
        return [dtype] * length

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "text"}


def parse_attr(text: str) -> AttrSpec:
    scanner = Scanner(text)
    name = scanner.expect(NAME, "a name that starts with a letter")
    scanner.expect(":", f"':' after the name {name!r}")
    is_list = scanner.accept("list" + _OPEN) is not None
    element, allowed = _read_set(scanner) if scanner.accept(r"\{") else _read_kind(scanner)
    if is_list:
        scanner.expect(r"\)", "')' to close the list")
    minimum = default = None
    if scanner.accept(">="):
        if element != "int" and not is_list:
            raise DefinitionError(f"only an int or a list takes a minimum, and this is a {element}")
        minimum = scanner.integer(r"-?\d+", "a decimal integer after '>='")
    if scanner.accept("="):
        default = defaults.read_default(scanner, element, is_list)
    scanner.expect(r"\Z", "the end of the spec, whose form is 'name: kind >= minimum = default'")
    return AttrSpec(text, name, element, is_list, allowed, minimum, default)


def _read_kind(scanner: Scanner) -> tuple[str, tuple[str, ...] | None]:
    word = scanner.expect(r"\w+", "a kind such as int, float, type or list(int)")
    if word in defaults.READERS:
        return word, None
    if word in dtypes.CATEGORIES:
        return "type", dtypes.CATEGORIES[word]
    if word == "list":
        raise DefinitionError("a list is written as in list(int), and lists do not nest")
    if word in dtypes.SPELLINGS:
        kind = "int" if "int" in word else "float"
        raise DefinitionError(
            f"{word!r} is a dtype, not a kind of attribute; write `{kind}` for a number, or `{{{word}}}` for a dtype"
        )
    raise DefinitionError(f"{word!r} is no kind of attribute{suggest(word, [*defaults.READERS, *dtypes.CATEGORIES])}")


def _read_set(scanner: Scanner) -> tuple[str, tuple[str, ...]]:
    holds_strings = scanner.sees("['\"]")
    members: list[str] = []
    while not members or not scanner.accept(r"\}"):
        members += [scanner.string()] if holds_strings else _read_dtypes(scanner)
        if not scanner.sees(r"\}"):
            scanner.expect(",", "',' or '}'")
    return "string" if holds_strings else "type", tuple(members)


def _read_dtypes(scanner: Scanner) -> tuple[str, ...]:
    word = scanner.expect(r"\w+", "a dtype or a category (a set holds those, or else only strings in quotes)")
    if word in dtypes.CATEGORIES_IN_SETS:
        return dtypes.CATEGORIES_IN_SETS[word]
    if word not in dtypes.SPELLINGS:
        raise DefinitionError(f"{word!r} is no dtype{suggest(word, [*dtypes.SPELLINGS, *dtypes.CATEGORIES])}")
    if "_" in word:
        raise DefinitionError(f"a set cannot hold {word!r}, whose name has an underscore; use the kind `type`")
    return (dtypes.SPELLINGS[word],)


def parse_arg(text: str, kinds: Mapping[str, str | None]) -> ArgSpec:
    """`kinds` has the kind of each attribute, or None for one whose own spec is at fault."""
    scanner = Scanner(text)
    name = scanner.expect(r"[a-z][a-z0-9_]*\b", "a name in lower case that starts with a letter")
    scanner.expect(":", f"':' after the name {name!r}")
    is_ref = scanner.accept("Ref" + _OPEN) is not None
    number, word = None, scanner.expect(NAME, "a dtype or the name of an attribute")
    if scanner.accept(r"\*"):
        number, word = word, scanner.expect(NAME, "a dtype or the name of an attribute after '*'")
    if is_ref:
        scanner.expect(r"\)", "')' to close Ref")
    scanner.expect(r"\Z", "the end of the spec, whose form is 'name: T', 'name: N * T' or 'name: Ref(N * T)'")

    if number is not None and kinds.get(number, "missing") not in ("int", None):
        raise DefinitionError(f"the length {number!r} must be an attribute of kind int; declare '{number}: int'")
    if word in dtypes.SPELLINGS:
        return ArgSpec(text, name, dtypes.SPELLINGS[word], None, number, None, is_ref)
    if word not in kinds:
        raise DefinitionError(f"{word!r} is neither a dtype nor an attribute{_hint(word, kinds)}")
    if kinds[word] in ("type", None):
        return ArgSpec(text, name, None, word, number, None, is_ref)
    if kinds[word] != "list(type)" or number is not None:
        wanted = "type" if number else "type or list(type)"
        raise DefinitionError(f"the attribute {word!r} must be of kind {wanted} here, but is of kind {kinds[word]}")
    return ArgSpec(text, name, None, None, None, word, is_ref)


def _hint(word: str, kinds: Mapping[str, str | None]) -> str:
    if word.removesuffix("_ref") in dtypes.SPELLINGS:
        return f"; write Ref({word.removesuffix('_ref')})"
    if word in dtypes.CATEGORIES_IN_SETS:
        return f"; declare the attribute 'T: {{{word}}}' and write T here"
    return f"; declare '{word}: type'" if word[0].isupper() else suggest(word, [*kinds, *dtypes.SPELLINGS])
