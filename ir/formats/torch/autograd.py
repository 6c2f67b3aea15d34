"""Making explicit what a program does to gradients. PyTorch's decompositions keep only values, and `detach`."""

import copy
import functools
import itertools
import operator
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

aten = torch.ops.aten

_SET_GRAD, _AUTOCAST = "wrap_with_set_grad_enabled", "wrap_with_autocast"
_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(.*)')
_APPLY = re.compile(r"\b([A-Z]\w*)\.apply\(")


@torch.library.custom_op("lower::with_gradient_of", mutates_args=())
def with_gradient_of(value: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    """A tensor that was changed behind autograd's back still passes its gradient to what it was before."""
    return value.clone()


with_gradient_of.register_fake(lambda value, source: torch.empty_like(value))


def own_backward(name: str) -> str:
    return (
        f"{name} is a torch.autograd.Function, whose backward a program does not keep;"
        " write it with plain operators, as in `x + (f(x) - x).detach()`"
    )


def custom_functions(program: ExportedProgram) -> Iterator[tuple[fx.Node, str]]:
    """Finds the nodes that a `torch.autograd.Function` has made, by their stack: by its code, or by its call."""
    lines = {
        (code.co_filename, line): function.__name__
        for function in _subclasses(torch.autograd.Function)
        if not function.__module__.startswith("torch.") and (code := getattr(function.forward, "__code__", None))
        for _, _, line in code.co_lines()
    }
    for module in _graph_modules(program.graph_module):
        for node in module.graph.nodes:
            for file, line, text in _FRAME.findall(node.meta.get("stack_trace") or ""):
                call = None if "/torch/" in file else _APPLY.search(text)
                if name := lines.get((file, int(line))) or (call and call[1]):
                    yield node, own_backward(name)


def lost_blocks(program: ExportedProgram) -> Iterator[tuple[fx.Node, str]]:
    """Of a `no_grad` inside an `autocast`, PyTorch 2.13 leaves only a cut of the latter into three."""
    for module in _graph_modules(program.graph_module):
        calls = [
            node for node in module.graph.nodes if node.op == "call_function" and node.target is not operator.getitem
        ]
        for settings, run in itertools.groupby(calls, lambda node: _name(node) == _AUTOCAST and node.args[:4]):
            if settings and len(blocks := list(run)) >= 3:
                yield blocks[1], "PyTorch's export drops a no_grad inside an autocast; put it outside, or use detach"


def _subclasses(base: Any) -> Iterator[Any]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)


def _graph_modules(root: torch.nn.Module) -> list[fx.GraphModule]:
    return [module for module in root.modules() if isinstance(module, fx.GraphModule)]


def with_explicit_gradients(program: ExportedProgram) -> ExportedProgram:
    root = copy.deepcopy(program.graph_module)
    for own, original in zip(root.graph.nodes, program.graph.nodes, strict=True):
        own.name = original.name  # A copy renames `input`, and the signature goes by names.
    for module in _graph_modules(root)[::-1]:
        for node in list(module.graph.nodes):
            if node.target is aten.detach_.default:
                node.target = aten.detach.default
            for base in filter(None, map(_detached_base, _written(node))):
                _keep_gradient(base, node, node.next)
            if _name(node) == _SET_GRAD and not node.args[0]:
                _without_gradients(_block(node))
    for module in _graph_modules(root):
        module.recompile()
    return program._update(root, copy.deepcopy(program.graph_signature))


def _name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", "")


def _block(node: Any) -> fx.Graph:
    """Gives the code under `no_grad` or `autocast`, whose inputs are the node's last arguments."""
    reference = next(each for each in node.args if isinstance(each, fx.Node))
    graph: fx.Graph = getattr(node.graph.owning_module, reference.target).graph
    return graph


def _written(node: Any) -> list[fx.Node]:
    """Gives the tensors that a node changes in place."""
    if _name(node) in (_SET_GRAD, _AUTOCAST):
        inputs = _block(node).find_nodes(op="placeholder")
        changed = _changed_inputs(_block(node))
        return [outer for outer, inner in zip(node.args[::-1], inputs[::-1], strict=False) if inner in changed]
    if not isinstance(node.target, torch._ops.OpOverload) or torch.Tag.inplace_view in node.target.tags:
        return []
    declared = node.target._schema.arguments
    given = dict(zip((each.name for each in declared), node.args, strict=False)) | node.kwargs
    written = [given.get(each.name) for each in declared if each.alias_info is not None and each.alias_info.is_write]
    return [each for each in written if isinstance(each, fx.Node)]


def _changed_inputs(graph: fx.Graph) -> list[fx.Node]:
    bases = {_aliases(tensor)[-1]: None for node in graph.nodes for tensor in _written(node)}
    return [base for base in bases if base.op == "placeholder"]


def _aliases(node: Any) -> list[fx.Node]:
    """Gives a tensor, the one whose memory it shares, and so on."""
    chain = [node]
    while node.target is operator.getitem or _gives_alias(node):
        chain.append(node := node.args[0])
    return chain


def _gives_alias(node: fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload) or not node.args:
        return False
    return any(each.alias_info is not None for each in node.target._schema.returns)


def _detached_base(tensor: fx.Node) -> Any:
    return next((each.args[0] for each in _aliases(tensor)[::-1] if each.target is aten.detach.default), None)


def _has_gradient(node: Any) -> bool:
    value = node.meta.get("val") if isinstance(node, fx.Node) else None
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _insert(before: fx.Node, target: Any, *operands: fx.Node) -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, operands)
    node.meta = {"nn_module_stack": {}, "torch_fn": ("", "")} | before.meta | {"val": operands[0].meta["val"]}
    return node


def _keep_gradient(tensor: fx.Node, first: fx.Node, after: fx.Node) -> None:
    """Hides from gradients how the tensor changes between two nodes."""
    if _has_gradient(tensor):
        insert = functools.partial(_insert, after)
        before = _insert(first, aten.clone.default, tensor)
        insert(aten.copy_.default, tensor, insert(torch.ops.lower.with_gradient_of.default, tensor, before))


def _without_gradients(graph: fx.Graph) -> None:
    output, changed = graph.output_node(), _changed_inputs(graph)
    first = next(node for node in graph.nodes if node.op != "placeholder")
    for tensor in changed:
        _keep_gradient(tensor, first, output)
    for result in output.all_input_nodes:
        is_an_input = all(each.op == "placeholder" or _written(each) for each in _aliases(result))
        if _has_gradient(result) and not is_an_input:
            output.replace_input_with(result, _insert(output, aten.detach.default, result))
