"""Running a module's code on stand-ins, and refusing what the graph of `torch.fx` would leave out."""

import functools
import operator
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import fx
from torch.utils._python_dispatch import TorchDispatchMode

from ir.formats.sciml.errors import UnsupportedLayerError
from ir.formats.sciml.torch_stand_ins import StandIn, Tally, kind_of, passing_for_tensors
from ir.formats.torch.snapshots import Snapshot, are_equal

NO_GRADIENT = "lower_no_gradient"
"""A key of a node's `meta`, for what PyTorch would not differentiate."""
_STATEFUL = "a network has no state, so pass what changes as an input"
_CUSTOM_FUNCTION = vars(torch.autograd.Function)["apply"].__func__.__code__

Tensors = dict[fx.Node, torch.Tensor]
"""What each `get_attr` node reads."""
_Attribute = tuple[torch.nn.Module, str]


def record(root: torch.nn.Module, network: str, *, training: bool) -> tuple[fx.Graph, Tensors]:
    """The graph of `forward`. It runs twice, which shows whether one call bears on the next."""
    original = Snapshot(root)
    try:
        for each in root.modules():
            each.training = training
        first, second = _Tracer(root, network, original, training), _Tracer(root, network, original, training)
        first.run()
        second.run(unread=first.rewritten)
        if not _agree(first, second):
            second.refuse("state", f"a second call computes something else than the first; {_STATEFUL}")
        return first.graph, first.tensors
    finally:
        original.restore()


class _Tracer(fx.Tracer):
    def __init__(self, root: torch.nn.Module, network: str, original: Snapshot, training: bool) -> None:
        super().__init__()
        self.root, self._network, self._original, self._training = root, network, original, training
        self.tensors: Tensors = {}
        self._guard = _Guard(root, self.refuse)
        self._problem: UnsupportedLayerError | None = None
        self.rewritten: set[_Attribute] = set()
        """The plain attributes that the module's own code changes."""
        self._unread: set[_Attribute] | None = None

    def run(self, unread: set[_Attribute] | None = None) -> None:
        """If `unread` is given, only those attributes may change, and nothing may depend on what they hold now."""
        self._unread = unread
        for module, name in unread or ():
            vars(module)[name] = Tally(functools.partial(self._refuse_change, module, name))
        try:
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autocast("cpu", enabled=False),
                self._guard,
                passing_for_tensors(self._on_call),
            ):
                self.trace(self.root)
        except Exception:
            if self._problem is None:
                raise
        if self._problem is not None:  # The module's code may have caught it.
            raise self._problem
        if self._original.has_drawn():
            self.refuse("random", "it draws from Python's or NumPy's generator; pass the noise as an input")
        if self._original.has_written():
            self.refuse("state", f"it changes a tensor of the module; {_STATEFUL}")
        for module in self.root.modules():
            self._require_unchanged(module)

    def refuse(self, target: str, reason: str) -> NoReturn:
        self._problem = self._problem or UnsupportedLayerError(self._network, "forward", target, reason)
        raise self._problem

    def _require_unchanged(self, module: torch.nn.Module) -> None:
        if module.training != self._training and module in self._original:
            self._refuse_change(module, "training")
        for name in self._original.changed_options(module):
            if name == "training":
                continue
            if self.is_leaf_module(module, "") or (self._unread is not None and (module, name) not in self._unread):
                self._refuse_change(module, name)
            self.rewritten.add((module, name))

    def _refuse_change(self, module: torch.nn.Module, name: str) -> NoReturn:
        self.refuse(name, f"it changes this attribute of {type(module).__name__}; {_STATEFUL}")

    def create_args_for_root(self, root_fn: Any, is_module: bool, concrete_args: Any = None) -> Any:
        """`torch.fx` starts at `forward`, and would pass by a `__call__` of the class's own."""
        forward, arguments = super().create_args_for_root(root_fn, is_module, concrete_args)
        call = type(self.root).__call__
        return (forward if call is torch.nn.Module.__call__ else call), arguments

    def _on_call(self, frame: FrameType) -> None:
        if frame.f_code is _CUSTOM_FUNCTION:
            reason = "tracing does not see the backward of a torch.autograd.Function; write it with plain operations"
            self.refuse(frame.f_locals["cls"].__name__, reason)

    def proxy(self, node: fx.Node) -> StandIn:
        kind_of(node)  # While those of its operands are at hand, so that a long chain needs no recursion.
        return StandIn(node, self)

    def to_bool(self, value: fx.Proxy) -> bool:
        try:
            return super().to_bool(value)
        except fx.proxy.TraceError:
            self.refuse("bool", "torch.fx cannot trace control flow that depends on a tensor or on its shape")

    def call_module(self, m: torch.nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._require_unchanged(m)
        return super().call_module(m, forward, args, kwargs)

    def create_arg(self, value: Any) -> Any:
        if isinstance(value, fx.Proxy) and value.tracer is not self:
            self.refuse("state", f"it reads a tensor that an earlier call left behind; {_STATEFUL}")
        if isinstance(value, Tally):
            value.refuse()
        return super().create_arg(value)

    def create_node(self, *args: Any, **keywords: Any) -> fx.Node:
        node = super().create_node(*args, **keywords)
        if node.op == "get_attr":
            self.tensors[node] = self._guard.captured(_attribute(self.root, str(node.target)))
        elif torch.is_autocast_enabled("cpu"):
            self.refuse("autocast", "a network computes in one type; remove torch.autocast")
        else:
            is_number = getattr(node.target, "__module__", None) == "math"
            node.meta[NO_GRADIENT] = is_number or not torch.is_grad_enabled()
        return node


def _attribute(root: torch.nn.Module, path: str) -> Any:
    """While tracing, plain attribute access would give a stand-in for a parameter."""
    owner, _, name = path.rpartition(".")
    module = root.get_submodule(owner)
    return module._parameters[name] if name in module._parameters else operator.attrgetter(name)(module)


class _Guard(TorchDispatchMode):
    """Sees what the module's code computes from real tensors alone. The graph gets only the results, as constants."""

    def __init__(self, root: torch.nn.Module, refuse: Callable[[str, str], NoReturn]) -> None:
        super().__init__()
        self._refuse = refuse
        self._trainable = {_memory(each): name for name, each in root.named_parameters() if each.requires_grad}
        self._trainable.pop(0, None)
        self._writable: dict[int, torch.Tensor] = {}
        """What this call has made, and the graph does not read yet. Holding it keeps its address from being reused."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled here, and importing the compiler takes seconds.

    def captured(self, tensor: Any) -> torch.Tensor:
        if not isinstance(tensor, torch.Tensor):
            self._refuse(type(tensor).__name__, "only tensors, numbers and words can be arguments")
        if not isinstance(tensor, torch.nn.Parameter):
            self._require_constant(tensor)
        self._writable.pop(_memory(tensor), None)
        return tensor

    def _require_constant(self, tensor: torch.Tensor) -> None:
        if tensor.grad_fn is not None or _memory(tensor) in self._trainable:
            self._refuse(
                self._trainable.get(_memory(tensor), "tensor"),
                "what is computed from a parameter here would not follow it; read it in forward, as `self.weight`",
            )

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        name, keywords = function.overloadpacket.__name__, keywords or {}
        if torch.Tag.nondeterministic_seeded in function.tags:
            self._refuse(name, "its random numbers would be the same in every call; pass the noise as an input")
        declared = function._schema.arguments
        given = dict(zip((each.name for each in declared), args, strict=False)) | keywords
        for argument in declared:
            is_written = argument.alias_info is not None and argument.alias_info.is_write
            for tensor in _tensors_in(given.get(argument.name)):
                if is_written and tensor.numel() and _memory(tensor) not in self._writable:
                    self._refuse(name, "it overwrites a tensor that is kept or was read before; do it out of place")
                if not name.startswith("new_") and not name.endswith("_like"):
                    self._require_constant(tensor)
        result = function(*args, **keywords)
        is_new = name == "lift_fresh" or all(each.alias_info is None for each in function._schema.returns)
        if is_new:
            self._writable |= {_memory(tensor): tensor for tensor in _tensors_in(result)}
        return result


def _memory(tensor: torch.Tensor) -> int:
    """The address that a tensor shares with its views, and 0 if it has none."""
    if torch.nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided:
        return 0
    return tensor.untyped_storage().data_ptr()


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, torch.Tensor):
            yield item


def _agree(first: _Tracer, second: _Tracer) -> bool:
    if _outline(first.graph) != _outline(second.graph):
        return False
    pairs = zip(first.tensors.values(), second.tensors.values(), strict=True)
    return all(a is b or are_equal(a, b) for a, b in pairs)


def _outline(graph: fx.Graph) -> list[Any]:
    """Describes the graph without names, since the constants of each call get new ones."""
    places = {node: f"%{position}" for position, node in enumerate(graph.nodes)}
    return [
        None if node.op == "get_attr" else (node.target, repr(fx.map_arg((node.args, node.kwargs), places.__getitem__)))
        for node in graph.nodes
    ]
