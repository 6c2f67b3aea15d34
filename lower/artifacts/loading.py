"""`lower.load_exported`: an artifact as a compiled function.

The artifact becomes the one op of a graph that has its inputs and parameters. So it is called, checked and placed by
the code that does this for every other graph.
"""

import functools
import hashlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import jax
import numpy as np

from ir.core.context import create_context
from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.registry.operation import Effect
from ir.core.registry.signature import SignatureOp
from ir.errors import Error, FormatError, GraphError, InputError, UnsupportedError, brief
from ir.formats.models import Instance, Model, Static, growths_of
from ir.formats.storage import FilePath, read_file
from ir.padding.padder import Padder
from ir.padding.rules import keeps_apart
from ir.padding.sizes import NoRule
from ir.padding.values import Padded
from ir.passes.quieting import without_prints
from ir.passes.specialize import is_concrete
from ir.types import Dim, Type
from ir.types.dimensions import bind, dims_of, substitute
from ir.types.formulas import LooseName
from ir.values import Array, Value
from ir.values.host import read_value, to_host
from lower.artifacts import archive, contents
from lower.artifacts.contents import Artifact, Module, flatten, unflatten
from lower.artifacts.modules import GUARDED_NAME, abstract_arrays
from lower.artifacts.signatures import broken_constraint
from lower.artifacts.transforms import marked
from lower.calls.compiler import Compiled
from lower.calls.dispatch import MAX_SIGNATURES
from lower.calls.options import Options, find_device
from lower.kernels import reducing
from lower.kernels.loops import forward_mode_only
from lower.lowering.program import Program
from lower.lowering.walk import JaxWalk
from lower.passes.pipeline import prepare_program

_FIXED_BY_EXPORT = ("dtype", "precision", "x32", "optimize", "patterns", "fast_math")


def load_exported(path: FilePath, *, relower: bool = False, **options: Any) -> Compiled:
    """The function that `lower.export` wrote. It is called like one from `lower.compile`.

    Args:
        relower: ignores the stored modules and lowers the kept graph, which any platform and transform can take.
        options: those of `lower.compile`. Those that export fixed, such as `dtype`, need `relower=True`.
    """
    for option in options:
        if option in _FIXED_BY_EXPORT and not relower:
            raise InputError(
                f"{option} is fixed when a graph is exported; pass it to lower.export, or add relower=True"
            )
    artifact = contents.read(read_file(path))
    has_others = options.setdefault("buckets", artifact.buckets or None) not in (None, artifact.buckets)
    model = _Relowered(artifact) if relower else model_for_buckets(artifact, has_others, options.get("device"))
    settings = vars(artifact.settings) if isinstance(model, _Relowered) else {"optimize": False}
    return _Loaded(artifact, model, Options.checked(**settings | options))


def model_for_buckets(artifact: Artifact, has_others: bool, device: Any) -> Model:
    """Gives the stored modules, unless buckets need the kept graph. `has_others` than those of the export do."""
    if has_others:
        lowers_again = _has_open_graph(artifact)
    else:
        lowers_again = bool(artifact.buckets) and not _Runner(artifact, _platform_of(find_device(device))).can_run_all()
    return _Relowered(artifact) if lowers_again else _StoredModules(artifact, device)


def _has_open_graph(artifact: Artifact) -> bool:
    try:
        if len(graphs := {module.kept() for module in artifact.modules}) == 1 and not is_concrete(graphs.pop()):
            return True
        reason = "its graphs have fixed sizes"
    except Error as error:
        reason = str(error)
    warnings.warn(
        f"{artifact.name} cannot be padded exactly ({reason}), so its modules run on pad_values as they are",
        RuntimeWarning,
        stacklevel=4,
    )
    return False


class _StoredModules(Model):
    """An artifact as the modules that it stores."""

    def __init__(self, artifact: Artifact, device: Any = None) -> None:
        super().__init__(as_graph(artifact, device))
        self._growths = artifact.growths

    def growths(self) -> Mapping[str, Dim]:
        return self._growths


class _Loaded(Compiled):
    def __init__(self, artifact: Artifact, model: Model, options: Options) -> None:
        super().__init__(model, options)
        self._artifact = artifact

    def _model(self) -> Model:
        """A module cannot be exported again, but the graph that it came from can."""
        return Model(_with_values_of(super()._model(), self._artifact.first_graph()))

    def __getstate__(self) -> NoReturn:
        raise UnsupportedError("a loaded artifact cannot be pickled; load its file again instead")


class _Relowered(Model):
    """The graphs that an artifact keeps."""

    is_general = False

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        super().__init__(_declaring(artifact).set_output_node(()).finalize().set_name(artifact.name))

    def graph_for(self, types: Sequence[Type]) -> Graph:
        try:
            module, _ = self._artifact.module_for(types)
        except GraphError as error:
            raise InputError(f"with the inputs ({', '.join(map(str, types))}): {error}") from None
        return without_prints(_with_values_of(self, module.kept()))

    def open_instance(self, inputs: Sequence[Value | Type], types: Sequence[Type], static: Static) -> Instance:
        if (graph := self._open_graph) is None:
            raise UnsupportedError(f"{self._artifact.name} keeps graphs only for fixed sizes")
        return Instance(graph)

    def growths(self) -> Mapping[str, Dim]:
        return {} if self._open_graph is None else growths_of(self._open_graph)

    @functools.cached_property
    def _open_graph(self) -> Graph | None:
        graph, *others = dict.fromkeys(module.kept() for module in self._artifact.modules)
        return None if others else without_prints(_with_values_of(self, graph))

    def with_outline(self, outline: Graph) -> Self:
        other = super().with_outline(outline)
        vars(other).pop("_open_graph", None)
        return other

    def output_type(self) -> Type:
        return self._artifact.output_type


def _with_values_of(model: Model, graph: Graph) -> Graph:
    values = {node.name: node.attrs["value"] for node in model.outline.parameter_nodes}
    return graph.with_parameters({str(node.name): values[node.name] for node in graph.parameter_nodes})


def _declaring(artifact: Artifact) -> Graph:
    """Starts a graph with the artifact's inputs and parameters."""
    graph = create_context().create_graph()
    for of, name in zip(artifact.input_types, artifact.input_names, strict=True):
        graph.input(of, name)
    for name, parameter in artifact.parameters.items():
        graph.parameter(name, parameter.value, trainable=parameter.trainable)
    return graph


def as_graph(artifact: Artifact, device: Any = None) -> Graph:
    """Gives a graph that runs the artifact on XLA. It is for compiling only: it cannot be saved or interpreted."""
    runner = _Runner(artifact, _platform_of(find_device(device)))
    # Checks are declared even where the modules have none, so that nothing tries to fold the op.
    effects = Effect.FAILS | Effect.RANDOM if artifact.is_random else Effect.FAILS
    op = SignatureOp("Exported", runner.result_type, effects=effects)
    op.rule("jax")(runner.run)
    if artifact.buckets:
        op.rule("padding")(runner.padded)

    graph = _declaring(artifact)
    constants = [graph.apply("Constant", [], {"value": stored}) for stored in runner.constants]
    attrs = {"digest": runner.digest(), "padded": None}
    node = graph.append(
        op, [*graph.inputs, *graph.parameter_nodes, *constants], attrs, artifact.output_type, artifact.name
    )
    return graph.set_output_node(node).finalize().set_name(artifact.name)


def _platform_of(device: Any) -> str:
    platform = jax.default_backend() if device is None else device.platform
    if platform != "gpu":
        return str(platform)
    return "rocm" if "rocm" in (device or jax.devices()[0]).client.platform_version.lower() else "cuda"


class _Runner:
    """The type rule and the lowering of an artifact's op. Operands are the inputs, parameters and constants."""

    def __init__(self, artifact: Artifact, platform: str) -> None:
        self._artifact, self._platform = artifact, platform
        self._options = Options.checked(**vars(artifact.settings))
        self._input_count = len(artifact.input_names)
        self._exported = functools.cache(self._deserialize)
        self._lowered_again = functools.lru_cache(MAX_SIGNATURES)(self._prepare)
        modules = artifact.modules
        self.constants = list({id(stored): stored for module in modules for stored in module.constants}.values())

    def digest(self) -> str:
        """Tells this op from another artifact's wherever graphs are known by their text, as in the disk cache."""
        hasher = hashlib.sha256(str(self._artifact.settings).encode())
        numbers = {id(stored): number for number, stored in enumerate(self.constants)}
        for module in self._artifact.modules:
            hasher.update(module.serialized)
            hasher.update(str([numbers[id(stored)] for stored in module.constants]).encode())
        return hasher.hexdigest()

    def can_run_all(self) -> bool:
        modules = [(module, self._exported(module)) for module in self._artifact.modules]
        return all(exported is not None and not self._lacks_guards(module, exported) for module, exported in modules)

    @keeps_apart
    def padded(self, p: Padder, *operands: Padded, **attrs: Any) -> Node:
        """Runs the module that was padded to these capacities."""
        types = [each.node.type for each in operands[: self._input_count]]
        for position, module in enumerate(self._artifact.modules):
            is_alike = set(module.padded) == p.sizes.nodes.keys() and module.inputs[:-1] == types
            if is_alike and module.output == p.sizes.room_type(p.type):
                for margin in module.assumed.margins:
                    p.sizes.require(margin, "the graph does not take these sizes")
                true = p.graph.stack([p.sizes.value(LooseName(name)) for name in module.padded])
                return p.apply(*operands, true, padded=position)
        raise NoRule("it has no module for these capacities; load it with relower=True")

    def result_type(self, *operands: Type, digest: str, padded: int | None = None) -> Type:
        """Runs the artifact's module for the inputs' types, or the padded one at this position."""
        types = operands[: self._input_count]
        if padded is not None:
            return self._artifact.modules[padded].output
        if not all(of.is_concrete for of in types):
            sizes: dict[str, Dim] = {}
            for declared, actual in zip(self._artifact.input_types, types, strict=True):
                bind(declared, actual, sizes)
            return substitute(self._artifact.output_type, sizes)
        module, bindings = self._artifact.module_for(types)
        if (exported := self._usable(module, types, bindings)) is None:
            return self._lowered_again(module, types).get_output_node().type
        if all(of.is_concrete for of in module.inputs):
            return module.output
        try:
            constraint = broken_constraint(self._artifact.constraints, bindings)
        except Exception as error:  # JAX's parser and its arithmetic raise many classes.
            raise archive.damaged(self._artifact.name, f"a constraint has no value: {brief(error, 120)}") from None
        if constraint:
            raise GraphError(
                f"the artifact was exported for {constraint}; pad the inputs, or load it with relower=True"
            )
        return _symbolic_result(exported, types, substitute(module.output, bindings))

    def run(self, walk: JaxWalk, *operands: Value, digest: str, padded: int | None) -> Value:
        artifact, types = self._artifact, tuple(walk.operand_types[: self._input_count])
        inputs, stored = operands[: self._input_count], operands[self._input_count :]
        parameters = dict(zip(artifact.parameters, stored, strict=False))
        key = walk.key if artifact.is_random else np.zeros(2, np.uint32)
        if padded is None:
            module, bindings = artifact.module_for(types)
            exported = self._usable(module, types, bindings)
        else:
            module, inputs, stored = artifact.modules[padded], (*inputs, stored[-1]), stored[:-1]
            exported = self._exported(module)
        if exported is None or self._lacks_guards(module, exported):
            program = Program(self._lowered_again(module, types), self._options.precision, walk.lowering.checks)
            return _run_program(walk, program, parameters, key, inputs)

        self._require_platform()
        constants = dict(zip(map(id, self.constants), stored[len(parameters) :], strict=True))
        values = [*(parameters[name] for name in module.parameters), *(constants[id(c)] for c in module.constants)]
        arrays, status = exported.call(*marked((flatten(values), key, *flatten(inputs)), artifact.name))
        arrays = marked(arrays, artifact.name)
        if module.has_checks and walk.lowering.checks is not None:
            if not walk.lowering.checks.adopt(artifact.messages):
                raise UnsupportedError(f"the checks of {artifact.name} clash with others; load it with relower=True")
            _resume(walk, status)
        if not artifact.has_gradient:
            advice = "export it with gradient=True, or load it with relower=True"
            arrays = forward_mode_only(arrays, f"{artifact.name} holds no gradient; {advice}")
        remaining = iter(arrays)
        return unflatten(walk.type, lambda leaf: next(remaining))

    def _usable(self, module: Module, types: Sequence[Type], sizes: Mapping[str, Dim]) -> Any:
        """The module to call, or None if the kept graph must do. JAX's symbolic sizes are never 0."""
        if module.padded:
            return None
        pairs = zip(dims_of(module.inputs), dims_of(types), strict=True)
        if any(size == 0 and declared not in (0, *module.assumed.joined) for declared, size in pairs):
            return None
        return self._exported(module) if module.assumed.hold_for(sizes) else None

    def _lacks_guards(self, module: Module, exported: Any) -> bool:
        """Whether this JAX could get the module's reductions wrong, while it has a graph to lower in its place."""
        if self._platform != "cpu" or not reducing.needs_guards() or exported.fun_name == GUARDED_NAME:
            return False
        self._require_platform()
        try:
            module.kept()
        except Error as reason:
            warnings.warn(
                f"under a transform, JAX {jax.__version__} may get the large reductions of {self._artifact.name} wrong,"
                f" and its graph cannot be lowered again ({reason}); call it directly, or upgrade JAX to 0.12.1",
                RuntimeWarning,
                stacklevel=2,
            )
            return False
        return True

    def _deserialize(self, module: Module) -> Any:
        artifact = self._artifact
        try:
            exported = jax.export.deserialize(bytearray(module.serialized))
            if artifact.jax_version != jax.__version__:
                _require_supported(exported)
        except Exception as error:  # The checksums held, so this JAX is too far from the one that wrote it.
            versions = f"JAX {jax.__version__} cannot read what JAX {artifact.jax_version} wrote into {artifact.name}"
            problem = f"{versions} ({str(error).strip().partition(chr(10))[0][:200]})"
            try:
                module.kept()
            except Error as reason:
                raise FormatError(f"{problem}, and its graph cannot be lowered again: {reason}") from None
            warnings.warn(f"{problem}, so the graph that it keeps is lowered again", RuntimeWarning, stacklevel=2)
            return None
        return exported

    def _prepare(self, module: Module, types: tuple[Type, ...]) -> Graph:
        return prepare_program(module.kept(), self._options.request(types, is_exported=True))

    def _require_platform(self) -> None:
        if self._platform not in self._artifact.platforms:
            raise UnsupportedError(
                f"{self._artifact.name} was exported for {', '.join(self._artifact.platforms)}, but runs on"
                f" {self._platform}; export it for that platform too, or load it with relower=True"
            )


def _require_supported(exported: Any) -> None:
    oldest = jax.export.minimum_supported_calling_convention_version
    newest = jax.export.maximum_supported_calling_convention_version
    if not oldest <= exported.calling_convention_version <= newest:
        raise ValueError(f"its calling convention is {exported.calling_convention_version}")
    exported.mlir_module()  # Fails on StableHLO that this version does not know.


def _symbolic_result(exported: Any, types: Sequence[Type], declared: Type) -> Type:
    """JAX solves for the dimensions."""
    (stored, key, *_), _ = exported.in_tree.unflatten(exported.in_avals)
    with jax.enable_x64(True):
        results = iter(jax.eval_shape(exported.call, stored, key, *abstract_arrays(types))[0])

    def placeholder(leaf: Any) -> Array:
        return np.broadcast_to(np.zeros((), leaf.scalar.dtype), next(results).shape)

    _, actual = read_value(to_host(unflatten(declared, placeholder), declared), declared, "the result")
    return actual.map(lambda dim: dim or 0, lambda scalar: scalar)  # Only a vector without arrays is left open.


def _run_program(walk: JaxWalk, program: Program, parameters: Any, key: Any, inputs: Sequence[Value]) -> Value:
    given = [to_host(value, node.type) for value, node in zip(inputs, program.graph.inputs, strict=True)]
    result, status = program.run(parameters, list(map(walk.constant, program.large_constants)), key, given)
    _resume(walk, status)
    return result


def _resume(walk: JaxWalk, status: Array | None) -> None:
    walk.lowering.has_checks |= status is not None
    walk.resume_from(status)
