"""A live PyTorch module as the records of NN YAML, through `torch.fx`. Importing this needs PyTorch."""

import operator
from typing import Any

import torch
from torch import fx

from ir.errors import brief
from ir.formats.sciml import torch_tracer
from ir.formats.sciml.errors import NetworkError, NetworkImportError, UnsupportedLayerError, place, raise_all
from ir.formats.sciml.options import parameters_of
from ir.formats.sciml.plan import Plan
from ir.formats.sciml.recipes import OPTION_SOURCES, UNUSED_ARRAY
from ir.formats.sciml.records import Arrays, Input, Layer, Model, Node
from ir.formats.sciml.steps import TIED, ArrayKey
from ir.formats.sciml.torch_stand_ins import IN_PLACE, Kind, kind_of
from ir.formats.sciml.torch_tracer import NO_GRADIENT, Tensors

_MAY_GIVE_ITS_INPUT = {"contiguous", "flatten", "Flatten", "Identity"}
_WAY_OUT = "lower.torch.load takes far more modules than sciml.from_torch does"
_VIEWS = (
    "chunk detach expand expand_as getattr getitem permute reshape reshape_as split squeeze swapaxes swapdims t"
    " transpose unbind unflatten unsqueeze view view_as Unflatten"
)


def trace(module: Any, name: str | None, *, training: bool) -> tuple[Model, Arrays]:
    """The model, which holds the buffers, and the trainable arrays. The module is left as it was."""
    if not isinstance(module, torch.nn.Module):
        raise NetworkImportError(f"expected a torch.nn.Module, got {brief(module)}")
    network = name or type(module).__name__
    try:
        # Tracing goes into the root, which for a lone layer is code that we have no table for.
        if fx.Tracer().is_leaf_module(module, ""):
            return _Translation(torch.nn.ModuleDict({"layer": module}), {}, network, training).run(_one_call(module))
        graph, tensors = torch_tracer.record(module, network, training=training)
        return _Translation(module, tensors, network, training).run(graph)
    except UnsupportedLayerError as error:
        others = [*error.args[4], _WAY_OUT]
        raise UnsupportedLayerError(error.network, error.node, error.target, error.reason, others) from None
    except NetworkError:
        raise
    except Exception as error:  # The module's own code ran, on stand-ins for tensors.
        raise NetworkImportError(f"{place(network)}torch.fx cannot trace the module: {error}\n{_WAY_OUT}") from error


def _one_call(module: torch.nn.Module) -> fx.Graph:
    graph = fx.Graph()
    names = ["input1", "input2"] if isinstance(module, torch.nn.Bilinear) else ["input"]
    graph.output(graph.call_module("layer", tuple(map(graph.placeholder, names))))
    return graph


class _Translation:
    def __init__(self, root: torch.nn.Module, tensors: Tensors, network: str, training: bool) -> None:
        self._root, self._tensors, self._training = root, tensors, training
        self._model = Model(network, [], [], [])
        self._layers: dict[str, Layer] = {}
        self._parameters: dict[str, dict[str, Any]] = {}
        self._buffers: dict[str, dict[str, Any]] = {}
        self._owners: dict[int, ArrayKey] = {}
        self._problems: list[NetworkError] = []

    def run(self, graph: Any) -> tuple[Model, Arrays]:
        self._check_root()
        self._drop_variadic_inputs(graph)
        self._follow_mutations(list(graph.nodes))
        self._stop_gradients(graph)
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

    def _check_root(self) -> None:
        """Tracing calls the methods of the root's class, and nothing around them."""
        root, everywhere = self._root, torch.nn.modules.module
        if root._forward_hooks or root._forward_pre_hooks:
            self._refuse("forward", "hooks", "the module has forward hooks, which tracing does not see; remove them")
        if "forward" in vars(root):
            reason = "the module replaces the forward of its class; wrap it in a torch.nn.Sequential"
            self._refuse("forward", "forward", reason)
        if everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks or _has_backward_hooks(root):
            reason = "there are global hooks or backward hooks, which tracing does not see; remove them"
            self._refuse("forward", "hooks", reason)

    def _drop_variadic_inputs(self, graph: fx.Graph) -> None:
        for node in list(graph.nodes):
            if node.op == "placeholder" and node.target.startswith("*"):
                if node.users:
                    self._refuse(node.name, node.target, "each input needs an argument of its own in forward")
                else:
                    graph.erase_node(node)

    def _kind(self, node: Any) -> str:
        """The class of a layer, or the name of a function or method."""
        if node.op == "call_module":
            kind = type(self._root.get_submodule(node.target))
            # Quantised layers have the names of plain ones.
            return kind.__name__ if getattr(torch.nn, kind.__name__, None) is kind else _full_name(kind)
        if node.op != "call_function":
            return str(node.target)
        home = (getattr(node.target, "__module__", None) or "torch").partition(".")[0]
        return node.target.__name__ if home in ("torch", "_operator", "builtins", "math") else _full_name(node.target)

    def _is_in_place(self, node: Any) -> bool:
        if node.op == "call_module":
            return bool(getattr(self._root.get_submodule(node.target), "inplace", False))
        name = self._kind(node) if node.op in ("call_function", "call_method") else ""
        return bool(node.kwargs.get("inplace") or node.meta.get(IN_PLACE)) or _plain(name) != name

    def _follow_mutations(self, nodes: list[Any]) -> None:
        """Makes what comes after an in-place operation read its result, as it does in PyTorch."""
        position = {node: number for number, node in enumerate(nodes)}
        sharing = {node: [node] for node in nodes}
        for node in nodes:
            source = node.args[0] if node.args and node.op != "output" else None
            if not isinstance(source, fx.Node):
                continue
            is_in_place, kind = self._is_in_place(node), self._kind(node)
            if is_in_place:
                for user in [user for user in source.users if position[user] > position[node]]:
                    user.replace_input_with(source, node)
                readers = [user for other in sharing[source] for user in other.users if kind_of(user) is not Kind.SIZE]
                is_read = any(position[user] > position[node] for user in readers)
                if is_read or any(other.op == "get_attr" for other in sharing[source]):
                    self._refuse(node.name, kind, "it overwrites memory that another tensor shares; do it out of place")
            is_view = kind in _VIEWS.split() and kind_of(node) is not Kind.SIZE
            if is_view or self._may_give_its_input(node):
                sharing[node] = sharing[source]
                sharing[source].append(node)

    def _may_give_its_input(self, node: fx.Node) -> bool:
        kind = self._kind(node)
        return self._is_in_place(node) or kind in _MAY_GIVE_ITS_INPUT or "dropout" in kind.lower()

    def _stop_gradients(self, graph: fx.Graph) -> None:
        """Detaches what was computed under `torch.no_grad()`."""
        stopped = [node for node in graph.nodes if node.meta.get(NO_GRADIENT) and node.op != "output"]
        detached = set(stopped)
        for node in stopped:
            if self._may_give_its_input(node) and not detached.issuperset(node.all_input_nodes[:1]):
                detached.remove(node)
                if any(not user.meta.get(NO_GRADIENT) and kind_of(user) is not Kind.SIZE for user in node.users):
                    reason = "under torch.no_grad() it may give its input, with that input's gradient; detach the input"
                    self._refuse(node.name, self._kind(node), reason)
        for node in stopped:
            if kind_of(node) is not Kind.SIZE:
                users = list(node.users)
                with graph.inserting_after(node):
                    constant = graph.call_method("detach", (node,))
                for user in users:
                    user.replace_input_with(node, constant)

    def _add_layer(self, node: Any) -> None:
        module, kind = self._root.get_submodule(node.target), self._kind(node)
        if module._forward_hooks or module._forward_pre_hooks:
            self._refuse(node.name, kind, "the layer has forward hooks, which tracing does not see; remove them")
        if replaced := [name for name in vars(module) if callable(getattr(type(module), name, None))]:
            self._refuse(node.name, kind, f"the layer replaces its method {replaced[0]}; make a subclass instead")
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
        elif tensor.is_complex() or torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            self._refuse(node.name, layer.layer_type, f"its {name} is complex or has no values yet")
        else:
            dtype = torch.float64 if tensor.dtype == torch.float64 else torch.float32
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
        if "dropout" in target and node.op != "call_module" and keywords.get("training", True) and not self._training:
            self._refuse(node.name, target, "it drops in evaluation mode too; call it with training=self.training")
        if node.op == "output" and isinstance(node.args[0], dict):
            self._refuse(node.name, "dict", "a network gives one array or a tuple")
        return Node(node.name, node.op, target, args, keywords)

    def _translate_attribute(self, node: Any) -> Node:
        tensor = self._tensors[node]
        if node.target not in self._layers:
            layer = self._layers[node.target] = Layer(node.target, "Tensor", {"shape": list(tensor.shape)})
            self._add_array(node, layer, "weight", tensor)
        return Node(node.name, "call_module", node.target, [], {})

    def _plain_data(self, value: Any) -> Any:
        if isinstance(value, fx.Node):
            return value.name
        if isinstance(value, list | tuple):
            return list(map(self._plain_data, value))
        if isinstance(value, dict):
            return {key: self._plain_data(item) for key, item in value.items()}
        if isinstance(value, slice):
            return slice(*self._plain_data((value.start, value.stop, value.step)))
        return value


def _has_backward_hooks(root: torch.nn.Module) -> bool:
    everywhere = torch.nn.modules.module
    return bool(
        everywhere._global_backward_hooks
        or everywhere._global_backward_pre_hooks
        or any(each._backward_hooks or each._backward_pre_hooks for each in root.modules())
        or any(each._backward_hooks for each in root.parameters())
    )


def _plain(name: str) -> str:
    """`relu` for `relu_`."""
    return name if name.endswith("__") else name.removesuffix("_")


def _full_name(item: Any) -> str:
    return f"{item.__module__}.{item.__name__}"
