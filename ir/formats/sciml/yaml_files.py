"""Reading NN YAML. No tag builds an object, and a small file cannot unfold into a huge value.

PyYAML follows YAML 1.1, where `1e-05` is a string, `010` is 8 and a node named `on` is True. The exporter writes
YAML 1.2, so plain scalars are read by that version's rules.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

from ir import limits
from ir.errors import FormatError, brief
from ir.formats.extras import require
from ir.formats.sciml.errors import NetworkImportError
from ir.formats.sciml.options import DECIMAL
from ir.formats.sciml.records import Model, model_from_data
from ir.formats.storage import Source

MAX_DEPTH = 32

_TAG = "tag:yaml.org,2002:"
_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+",
    "float": rf"{DECIMAL}|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)",
    "merge": "<<",
}
_TELLING_KEY = re.compile(r"""(?:^|[{,])[ \t]*["']?nn_model_id["']?[ \t]*:|^(?:layers|forward):""", re.M)
_INDENTED = re.compile(r"([ \t]*(?:-[ \t]+)*)(.*)")
_TAB_OR_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*+"?|'[^']*+'?)|\t""")


def recognises(source: Source) -> bool:
    return _TELLING_KEY.search(source.head) is not None


def read_model(source: Source) -> Model:
    try:
        return _read_model(source)
    except NetworkImportError as error:
        if "bad YAML" not in str(error) or b"\t" not in source.data:
            raise
        if not (models := list(_read_without_tabs(source))):
            raise
        if any(repr(model) != repr(models[0]) for model in models):
            raise NetworkImportError(f"{error}; its meaning depends on the width of a tab, so use spaces") from None
        return models[0]


def _read_without_tabs(source: Source) -> Iterator[Model]:
    """PyYAML takes no tab as white space. This gives the model at each usual tab width that makes the file valid."""
    lines = [_INDENTED.findall(line)[0] for line in re.split(r"\r\n?|\n", source.text)]
    lines = [(indent, _TAB_OR_QUOTED.sub(lambda match: match[1] or " ", rest)) for indent, rest in lines]
    for text in dict.fromkeys("\n".join(a.expandtabs(width) + b for a, b in lines) for width in (2, 4, 8)):
        with contextlib.suppress(NetworkImportError):
            yield _read_model(Source(text.encode(), source.name))


def _read_model(source: Source) -> Model:
    yaml = require("yaml", "sciml")
    try:
        loader = _loader_class()(source.text)
        root = loader.get_single_node()
        if root is None:
            raise NetworkImportError(f"{source.name}: expected NN YAML, got an empty file")
        _Inspection(source.name).size(root, 0)
        return model_from_data(loader.construct_document(root), source.name)
    except yaml.MarkedYAMLError as error:
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise NetworkImportError(f"{_line(source.name, error.problem_mark)}: bad YAML: {problem}") from None
    except NetworkImportError:
        raise
    except FormatError as error:
        raise NetworkImportError(str(error)) from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError) as error:  # A value belies its tag.
        raise NetworkImportError(f"{source.name}: bad YAML: {' '.join(str(error).split())[:200]}") from None
    except RecursionError:
        raise NetworkImportError(f"{source.name}: the YAML nests too deeply") from None


@functools.cache
def _loader_class() -> Any:
    # Not the C loader, which overflows the process's stack on deep nesting.
    loader: Any = type("Loader", (require("yaml", "sciml").SafeLoader,), {"yaml_implicit_resolvers": {}})
    for name, pattern in _PLAIN_SCALARS.items():
        loader.add_implicit_resolver(_TAG + name, re.compile(rf"(?:{pattern})\Z"), None)
    loader.add_constructor(_TAG + "int", lambda self, node: int(self.construct_scalar(node)))
    # What `yaml.dump` writes for the tuples and slices of a traced module.
    loader.add_constructor(_TAG + "python/tuple", lambda self, node: self.construct_sequence(node, True))
    loader.add_constructor(
        _TAG + "python/object/apply:builtins.slice", lambda self, node: slice(*self.construct_sequence(node, True))
    )
    return loader


def _line(name: str, mark: Any) -> str:
    return name if mark is None else f"{name}, line {mark.line + 1}"


class _Inspection:
    """A walk over the parsed document that refuses repeated keys, and aliases that loop or multiply."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._sizes: dict[int, int | None] = {}
        self._aliased = 0

    def size(self, node: Any, depth: int) -> int:
        """The number of values in a node, with its aliases unfolded."""
        if id(node) in self._sizes:
            return self._alias(node)
        if depth > MAX_DEPTH:
            raise self._error(node, "the YAML nests too deeply")
        self._sizes[id(node)] = None
        children = node.value if node.id == "sequence" else []
        if node.id == "mapping":
            self._require_distinct([key for key, _ in node.value if key.id == "scalar"])
            children = [child for pair in node.value for child in pair]
        size = self._sizes[id(node)] = 1 + sum(self.size(child, depth + 1) for child in children)
        return size

    def _alias(self, node: Any) -> int:
        if (size := self._sizes[id(node)]) is None:
            raise self._error(node, "a value holds an alias of itself")
        self._aliased += size
        if self._aliased > limits.aliased_values:
            remedy = f"write the file without them, or {limits.advice('aliased_values')}"
            raise self._error(node, f"aliases repeat over {limits.aliased_values:,} values; {remedy}")
        return size

    def _require_distinct(self, keys: list[Any]) -> None:
        seen = set()
        for key in keys:
            if key.value in seen:
                raise self._error(key, f"the key {brief(key.value)} is given twice in one mapping")
            seen.add(key.value)

    def _error(self, node: Any, problem: str) -> NetworkImportError:
        return NetworkImportError(f"{_line(self._name, node.start_mark)}: {problem}")
