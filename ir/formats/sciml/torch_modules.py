"""A live PyTorch module as the records of NN YAML, through `torch.fx`."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from ir.errors import brief
from ir.formats.extras import require
from ir.formats.sciml.errors import NetworkError, NetworkImportError, UnsupportedLayerError, place, raise_all
from ir.formats.sciml.options import parameters_of
from ir.formats.sciml.plan import Plan
from ir.formats.sciml.recipes import OPTION_SOURCES, UNUSED_ARRAY
from ir.formats.sciml.records import Arrays, Input, Layer, Model, Node
from ir.formats.sciml.steps import TIED, ArrayKey

_MAY_SHARE_MEMORY = (
    "chunk contiguous detach dropout expand expand_as flatten getattr getitem permute reshape reshape_as split"
    " squeeze swapaxes swapdims t transpose unbind unflatten unsqueeze view view_as Flatten Identity Unflatten"
)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


def trace(module: Any, name: str | None, *, training: bool) -> tuple[Model, Arrays]:
    """The model, which holds the buffers, and the trainable arrays. The module is left as it was."""
    torch = require("torch", "torch")
    if not isinstance(module, torch.nn.Module):
        raise NetworkImportError(f"expected a torch.nn.Module, got {brief(module)}")
    network = name or type(module).__name__
    tracer = torch.fx.Tracer()
    # Tracing goes into the root, which for a lone layer is code that we have no table for.
    root = torch.nn.ModuleDict({"layer": module}) if tracer.is_leaf_module(module, "") else module
    try:
        with _in_mode(root, training):
            graph = tracer.trace(root) if root is module else _one_call(torch, module)
            return _Translation(torch, root, network, training).run(graph)
    except NetworkError:
        raise
    except Exception as error:  # The module's own code ran, on stand-ins for tensors.
        raise NetworkImportError(f"{place(network)}torch.fx cannot trace the module: {error}") from error


@contextlib.contextmanager
def _in_mode(module: Any, training: bool) -> Iterator[None]:
    """Also removes the attributes in which `torch.fx` keeps the constants that it meets."""
    modes, attributes = {each: each.training for each in module.modules()}, set(vars(module))
    for each in modes:
        each.training = training
    try:
        yield
    finally:
        for each, mode in modes.items():
            each.training = mode
        for added in vars(module).keys() - attributes:
            delattr(module, added)


def _one_call(torch: Any, module: Any) -> Any:
    graph = torch.fx.Graph()
    names = ["input1", "input2"] if isinstance(module, torch.nn.Bilinear) else ["input"]
    graph.output(graph.call_module("layer", tuple(map(graph.placeholder, names))))
    return graph


class _Translation:
    def __init__(self, torch: Any, root: Any, network: str, training: bool) -> None:
        self._torch, self._root, self._training = torch, root, training
        self._model = Model(network, [], [], [])
        self._layers: dict[str, Layer] = {}
        self._parameters: dict[str, dict[str, Any]] = {}
        self._buffers: dict[str, dict[str, Any]] = {}
        self._owners: dict[int, ArrayKey] = {}
        self._problems: list[NetworkError] = []

    def run(self, graph: Any) -> tuple[Model, Arrays]:
        if any(getattr(self._root, hooks) for hooks in _HOOKS):
            self._refuse("forward", "hooks", "the module has forward hooks, which tracing does not see")
        self._follow_mutations(list(graph.nodes))
        for node in graph.nodes:
            if node.op == "call_module" and node.target not in self._layers:
                self._add_layer(node)
        self._model.forward = [self._translate(node) for node in graph.nodes]
        self._model.inputs = [Input(node.target) for node in graph.nodes if node.op == "placeholder"]
        self._model.layers, self._model.buffers = list(self._layers.values()), self._buffers
        if self._problems:
            raise_all([*self._problems, *(step.problem for step in Plan(self._model).steps if step.problem)])
        return self._model, self._parameters

    def _refuse(self, node: str, target: str, reason: str) -> None:
        self._problems.append(UnsupportedLayerError(self._model.nn_model_id, node, target, reason))

    def _kind(self, node: Any) -> str:
        """The class of a layer, or the name of a function or method."""
        if node.op == "call_module":
            kind = type(self._root.get_submodule(node.target))
            # Quantised layers have the names of plain ones.
            return kind.__name__ if getattr(self._torch.nn, kind.__name__, None) is kind else _full_name(kind)
        if node.op != "call_function":
            return str(node.target)
        home = (getattr(node.target, "__module__", None) or "torch").partition(".")[0]
        return node.target.__name__ if home in ("torch", "_operator", "builtins", "math") else _full_name(node.target)

    def _is_in_place(self, node: Any) -> bool:
        if node.op == "call_module":
            return bool(getattr(self._root.get_submodule(node.target), "inplace", False))
        name = self._kind(node) if node.op in ("call_function", "call_method") else ""
        return bool(node.kwargs.get("inplace")) or name in ("iadd", "isub", "imul", "itruediv") or _plain(name) != name

    def _follow_mutations(self, nodes: list[Any]) -> None:
        """Makes what comes after an in-place operation read its result, as it does in PyTorch."""
        position = {node: number for number, node in enumerate(nodes)}
        sharing = {node: [node] for node in nodes}
        for node in nodes:
            source = node.args[0] if node.args and node.op != "output" else None
            if not isinstance(source, self._torch.fx.Node):
                continue
            is_in_place, kind = self._is_in_place(node), self._kind(node)
            if is_in_place:
                for user in [user for user in source.users if position[user] > position[node]]:
                    user.replace_input_with(source, node)
                is_read = (position[user] > position[node] for other in sharing[source] for user in other.users)
                if any(is_read) or any(other.op == "get_attr" for other in sharing[source]):
                    self._refuse(node.name, kind, "it overwrites memory that another tensor shares; do it out of place")
            is_shape = kind == "getattr" and node.args[1] in ("shape", "ndim")
            if is_in_place or "Dropout" in kind or (kind in _MAY_SHARE_MEMORY.split() and not is_shape):
                sharing[node] = sharing[source]
                sharing[source].append(node)

    def _add_layer(self, node: Any) -> None:
        module, kind = self._root.get_submodule(node.target), self._kind(node)
        if any(getattr(module, hooks) for hooks in _HOOKS):
            self._refuse(node.name, kind, "the layer has forward hooks, which tracing does not see")
        names = parameters_of(OPTION_SOURCES[kind]) if kind in OPTION_SOURCES else ()
        args = {name: getattr(module, name) for name in names if hasattr(module, name)}
        if "bias" in args:
            args["bias"] = args["bias"] is not None
        layer = self._layers[node.target] = Layer(node.target, kind, self._plain_data(args))
        tensors = dict(module.named_parameters(recurse=False)) | dict(module.named_buffers(recurse=False))
        if kind.startswith("InstanceNorm") and not module.track_running_stats:
            tensors = dict(module.named_parameters(recurse=False))
        for name, tensor in tensors.items() if kind in OPTION_SOURCES else ():
            if name != UNUSED_ARRAY:
                self._add_array(node, layer, name, tensor)

    def _add_array(self, node: Any, layer: Layer, name: str, tensor: Any) -> None:
        owner = self._owners.setdefault(id(tensor), (layer.layer_id, name))
        if owner != (layer.layer_id, name):
            assert layer.args is not None
            layer.args.setdefault(TIED, {})[name] = list(owner)
        elif tensor.is_complex() or self._torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            self._refuse(node.name, layer.layer_type, f"its {name} is complex or has no values yet")
        else:
            dtype = self._torch.float64 if tensor.dtype == self._torch.float64 else self._torch.float32
            arrays = self._parameters if tensor.requires_grad else self._buffers
            arrays.setdefault(layer.layer_id, {})[name] = tensor.detach().to("cpu", dtype).numpy()

    def _translate(self, node: Any) -> Node:
        if node.op == "get_attr":
            return self._translate_attribute(node)
        if node.op == "placeholder":
            return Node(node.name, node.op, node.target, [], {})
        target = node.target if node.op in ("call_module", "output") else _plain(self._kind(node))
        args, keywords = self._plain_data(node.args), self._plain_data(dict(node.kwargs))
        if node.target is operator.getitem and isinstance(node.args[1], list):
            args[1] = [args[1]]  # A bare list would be read as a tuple of indices.
        if target == "dropout" and node.op != "call_module" and keywords.get("training", True) and not self._training:
            self._refuse(node.name, target, "it drops in evaluation mode too; call it with training=self.training")
        if node.op == "output" and isinstance(node.args[0], dict):
            self._refuse(node.name, "dict", "a network gives one array or a tuple")
        return Node(node.name, node.op, target, args, keywords)

    def _translate_attribute(self, node: Any) -> Node:
        tensor = operator.attrgetter(node.target)(self._root)
        if node.target not in self._layers:
            layer = self._layers[node.target] = Layer(node.target, "Tensor", {"shape": list(tensor.shape)})
            self._add_array(node, layer, "weight", tensor)
        return Node(node.name, "call_module", node.target, [], {})

    def _plain_data(self, value: Any) -> Any:
        if isinstance(value, self._torch.fx.Node):
            return value.name
        if isinstance(value, list | tuple):
            return list(map(self._plain_data, value))
        if isinstance(value, dict):
            return {key: self._plain_data(item) for key, item in value.items()}
        if isinstance(value, slice):
            return slice(*self._plain_data((value.start, value.stop, value.step)))
        return value


def _plain(name: str) -> str:
    """`relu` for `relu_`."""
    return name if name.endswith("__") else name.removesuffix("_")


def _full_name(item: Any) -> str:
    return f"{item.__module__}.{item.__name__}"
