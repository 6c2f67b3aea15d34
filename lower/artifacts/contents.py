"""What an artifact holds, and how its manifest and members spell that."""

import contextlib
import dataclasses
import functools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ir.core.graph import Graph
from ir.errors import Error, FormatError, GraphError, UnsupportedError, brief, printable
from ir.formats import text
from ir.formats.storage import Buffer, FilePath, Source
from ir.passes.extent import require_within_limits
from ir.types import ArrayType, Dim, Type, as_type, bit, format_dim
from ir.types.dimensions import bind, bind_formulas, dimension_names, dims_of, paired_dims, sizes
from ir.types.formulas import names_of
from ir.values import TypedValue, Value, Wide, arrays_of, build_value, bytes_of
from ir.values.packing import packed, unpacked
from lower.artifacts import archive
from lower.artifacts.assumptions import Assumptions

# What version 1 lacks.
_NEW_FIELDS: dict[str, Any] = {"buckets": {}, "growths": {}}
_NEW_FIELDS_OF_MODULES: dict[str, Any] = {"padded": [], "derived": {}, "margins": [], "joined": {}}


@dataclass(frozen=True)
class Settings:
    """The options that shaped the modules, with which the kept graphs are lowered again."""

    precision: str
    dtype: str | None
    optimize: bool
    fast_math: bool


class Parameter(NamedTuple):
    value: TypedValue
    trainable: bool


@dataclass(frozen=True, eq=False)
class Module:
    """A serialised `jax.export.Exported`, called as `(stored arrays, key, *input arrays) -> (arrays, status)`."""

    serialized: bytes
    inputs: list[Type]
    """Dimensions that are not sizes are symbolic in the module."""
    output: Type
    parameters: list[str]
    constants: list[TypedValue]
    """They follow the parameters among the stored arrays."""
    has_checks: bool
    kept: Callable[[], Graph]
    """Gives the graph that the module came from, or raises why it cannot."""
    assumed: Assumptions
    padded: Sequence[str] = ()
    """The names whose axes it takes padded. Their true sizes then follow the inputs, as one `i32` array."""


@dataclass(frozen=True)
class Artifact:
    name: str
    """What messages call it."""
    jax_version: str
    platforms: list[str]
    has_gradient: bool
    is_random: bool
    settings: Settings
    constraints: list[str]
    input_names: list[str | None]
    input_types: list[Type]
    output_type: Type
    parameters: dict[str, Parameter]
    messages: dict[int, tuple[str, bool | None]]
    modules: list[Module]
    buckets: dict[str, list[int]]
    """Those of an artifact with padded modules."""
    growths: Mapping[str, Dim]
    """See `Model.growths`."""

    def module_for(self, types: Sequence[Type]) -> tuple[Module, dict[str, Dim]]:
        """Gives the first module that takes inputs of these sizes, and what its names then stand for.

        Failing that it gives a padded one, whose graph takes any sizes.
        """
        for module in sorted(self.modules, key=lambda each: 0 not in dims_of(each.inputs)):  # The closer fit first.
            if module.padded:
                continue
            bindings: dict[str, Dim] = {}
            with contextlib.suppress(GraphError):
                for step in (bind, bind_formulas):
                    for declared, actual in zip(module.inputs, types, strict=True):
                        step(_sizes_alone(declared), _sizes_alone(actual), bindings)
                return module, bindings
        for module in self.modules:
            if module.padded:
                return module, {}
        listing = " and ".join(f"({', '.join(map(str, module.inputs))})" for module in self.modules)
        raise GraphError(f"the artifact serves only {listing}; pad the inputs, or export it with this signature too")

    def __deepcopy__(self, memo: dict[int, object]) -> "Artifact":
        return self

    def first_graph(self) -> Graph:
        graph, *others = dict.fromkeys(module.kept() for module in self.modules)
        if others:
            message = f"{self.name} keeps a graph for each of {len(others) + 1} signatures; taking the first"
            warnings.warn(message, stacklevel=2)
        return graph


def _sizes_alone(of: Type) -> Type:
    return of.map(lambda dim: dim, lambda scalar: bit)


def flatten(values: Iterable[Value]) -> list[Any]:
    return list(arrays_of(tuple(values)))


def unflatten(of: Type, take: Callable[[ArrayType], Any]) -> Value:
    """A value from its arrays, which `take` gives one by one."""
    return build_value(
        of, lambda leaf: Wide(take(leaf), take(leaf), leaf.scalar.is_signed) if leaf.scalar.is_wide else take(leaf)
    )


def write(artifact: Artifact, path: FilePath) -> None:
    writer = _Writer(artifact)
    manifest = {
        "jax": artifact.jax_version,
        "platforms": artifact.platforms,
        "gradient": artifact.has_gradient,
        "random": artifact.is_random,
        "settings": dataclasses.asdict(artifact.settings),
        "constraints": artifact.constraints,
        "buckets": artifact.buckets,
        "growths": {name: format_dim(formula) for name, formula in artifact.growths.items()},
        "inputs": [
            {"name": name, "type": str(of)} for name, of in zip(artifact.input_names, artifact.input_types, strict=True)
        ],
        "output": str(artifact.output_type),
        "parameters": {
            name: {**writer.value(value), "trainable": trainable}
            for name, (value, trainable) in artifact.parameters.items()
        },
        "checks": {code: {"message": text, "signed": signed} for code, (text, signed) in artifact.messages.items()},
        "modules": [writer.module(module, position) for position, module in enumerate(artifact.modules)],
    }
    archive.write(path, manifest, writer.members)


def read(source: Source) -> Artifact:
    manifest, members = archive.read(source)
    try:
        return _Reader(source.name, members).artifact(_NEW_FIELDS | manifest)
    except KeyError as error:
        raise archive.damaged(source.name, f"it lacks {brief(error.args[0])}") from None
    except (Error, TypeError, ValueError, AttributeError) as error:
        raise archive.damaged(source.name, str(error)[:200]) from None


def _array_files(digest: str) -> Iterator[str]:
    return (f"arrays/{digest}.{position}" for position in range(2**62))


class _Writer:
    def __init__(self, artifact: Artifact) -> None:
        self.members: dict[str, Any] = {}
        self._parameters = artifact.parameters
        self._graph_files: dict[Graph, str | None] = {}

    def value(self, stored: TypedValue) -> dict[str, str]:
        self._arrays(stored)
        return {"type": str(stored.type), "digest": stored.digest}

    def module(self, module: Module, position: int) -> dict[str, Any]:
        self.members[file := f"modules/{position}.jax"] = module.serialized
        stored = [*(self._parameters[name].value for name in module.parameters), *module.constants]
        return {
            "file": file,
            "graph": self._graph(module.kept()),
            "inputs": list(map(str, module.inputs)),
            "output": str(module.output),
            "parameters": module.parameters,
            "constants": list(map(self.value, module.constants)),
            "checks": module.has_checks,
            "padded": module.padded,
            "derived": {name: format_dim(formula) for name, formula in module.assumed.derived.items()},
            "margins": list(map(format_dim, module.assumed.margins)),
            "joined": {name: format_dim(formula) for name, formula in module.assumed.joined.items()},
            "arrays": [entry for each in stored for entry in self._arrays(each)],  # For callers with JAX alone.
        }

    def _arrays(self, stored: TypedValue) -> list[dict[str, Any]]:
        entries = []
        for array, file in zip(arrays_of(stored.value), _array_files(stored.digest), strict=False):
            self.members[file] = bytes_of(packed(array))
            entries.append({"file": file, "dtype": array.dtype.name, "shape": array.shape})
        return entries

    def _graph(self, graph: Graph) -> str | None:
        """A graph with a Python object among its attributes has no text, but its modules run all the same."""
        if graph not in self._graph_files:
            large_values: dict[str, TypedValue] = {}
            file = f"graphs/{len(self._graph_files)}.ir"
            try:
                self.members[file] = text.dumps(graph, large_values).encode()
            except FormatError:
                return self._graph_files.setdefault(graph, None)
            self._graph_files[graph] = file
            for stored in large_values.values():
                self._arrays(stored)
        return self._graph_files[graph]


class _Reader:
    def __init__(self, name: str, members: Mapping[str, Buffer]) -> None:
        self._name, self._members = name, members
        self._fetch = functools.cache(self._read_value)
        self._graph = functools.cache(self._read_graph)

    def artifact(self, manifest: Mapping[str, Any]) -> Artifact:
        parameters = {
            name: Parameter(self._value(entry), _field(entry, "trainable", bool))
            for name, entry in manifest["parameters"].items()
        }
        modules = list(map(self._module, manifest["modules"]))
        if not modules or any(
            len(module.inputs) != len(manifest["inputs"]) + bool(module.padded) for module in modules
        ):
            raise ValueError("its modules do not match its inputs")
        if missing := {name for module in modules for name in module.parameters} - parameters.keys():
            raise KeyError(min(missing))
        artifact = Artifact(
            name=self._name,
            jax_version=printable(_field(manifest, "jax", str)),
            platforms=list(map(printable, _strings(manifest, "platforms"))),
            has_gradient=_field(manifest, "gradient", bool),
            is_random=_field(manifest, "random", bool),
            settings=Settings(**manifest["settings"]),
            constraints=list(map(_read_constraint, _strings(manifest, "constraints"))),
            input_names=[_field(entry, "name", str | None) for entry in manifest["inputs"]],
            input_types=[_read_type(entry["type"]) for entry in manifest["inputs"]],
            output_type=_read_type(manifest["output"]),
            parameters=parameters,
            messages={int(code): _read_check(entry) for code, entry in manifest["checks"].items()},
            modules=modules,
            buckets=_field(manifest, "buckets", dict),
            growths={name: _read_size(size) for name, size in manifest["growths"].items()},
        )
        names = [*artifact.growths, *(name for formula in artifact.growths.values() for name in names_of(formula))]
        _require_inputs_sizes(
            [*names, *(name for each in modules for name in each.padded)], dimension_names(artifact.input_types)
        )
        for module in modules:
            pairs = zip([module.output, *module.inputs], [artifact.output_type, *artifact.input_types], strict=False)
            if any(paired_dims(*pair) is None for pair in pairs):
                raise ValueError("the types of a module are not the artifact's")
        return artifact

    def _module(self, entry: Mapping[str, Any]) -> Module:
        graph = None if entry["graph"] is None else self._members[entry["graph"]].tobytes()
        entry = _NEW_FIELDS_OF_MODULES | dict(entry)
        inputs, padded = list(map(_read_type, entry["inputs"])), _strings(entry, "padded")
        return Module(
            serialized=self._members[entry["file"]].tobytes(),
            inputs=inputs,
            output=_read_type(entry["output"]),
            parameters=_strings(entry, "parameters"),
            constants=list(map(self._value, entry["constants"])),
            has_checks=_field(entry, "checks", bool),
            kept=functools.partial(self._graph, graph),
            assumed=_read_assumptions(entry, [*dimension_names(inputs), *padded]),
            padded=padded,
        )

    def _value(self, entry: Mapping[str, str]) -> TypedValue:
        return self._fetch(_read_type(entry["type"]), entry["digest"])

    def _read_value(self, of: Type, digest: str) -> TypedValue:
        files = _array_files(digest)

        def take(leaf: ArrayType) -> Any:
            file = next(files)
            try:
                return unpacked(self._members[file], leaf.scalar, sizes(leaf.shape))
            except (KeyError, ValueError):
                raise FormatError(f"{file} is missing, or is no {leaf}") from None

        return TypedValue(of, unflatten(of, take))

    def _read_graph(self, data: bytes | None) -> Graph:
        """Read only when needed, since the modules run without the graph's custom ops."""
        if data is None:
            raise UnsupportedError(f"{self._name} keeps no graph, since the text form could not hold it")
        graph = text.loads(Source(data, self._name).text, name=f"the graph in {self._name}", fetch=self._fetch)
        require_within_limits(graph, "load")
        return graph


def _field(entry: Mapping[str, Any], key: str, kind: Any) -> Any:
    """Much of a manifest is used only at a call, which is too late to blame the file."""
    if not isinstance(entry[key], kind):
        raise ValueError(f"{key!r} cannot be {brief(entry[key])}")
    return entry[key]


def _strings(entry: Mapping[str, Any], key: str) -> list[str]:
    return [_field({key: item}, key, str) for item in _field(entry, key, list)]


def _read_check(entry: Mapping[str, Any]) -> tuple[str, bool | None]:
    return printable(_field(entry, "message", str)), _field(entry, "signed", bool | None)


def _read_constraint(spelled: str) -> str:
    if len(re.findall("[<>=]=", spelled)) != 1:
        raise ValueError(f"expected a constraint such as 'length >= 3', got {brief(spelled)}")
    return spelled


def _require_inputs_sizes(names: Iterable[str], known: Sequence[str]) -> None:
    if strangers := set(names).difference(known):
        raise ValueError(f"no input has the size {brief(min(strangers, key=str))}")


def _read_assumptions(entry: Mapping[str, Any], known: Sequence[str]) -> Assumptions:
    derived, joined = ({name: _read_size(size) for name, size in entry[key].items()} for key in ("derived", "joined"))
    margins = list(map(_read_size, _strings(entry, "margins")))
    names = {*derived, *(name for formula in (*derived.values(), *margins) for name in names_of(formula))}
    _require_inputs_sizes(names, known)
    return Assumptions(derived, margins, joined)


def _read_size(spelled: str) -> Dim:
    if len(dims := dims_of([_read_type(f"bit[{spelled}]")])) != 1 or dims[0] is None:
        raise ValueError(f"expected a formula of sizes, got {brief(spelled)}")
    return dims[0]


def _read_type(spelled: str) -> Type:
    return as_type(text.parse_attribute(spelled))
