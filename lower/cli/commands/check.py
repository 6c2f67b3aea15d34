"""Type-check a graph, verify its stored values, and print what it takes and gives.

MODEL is a file in any format that `run` reads, or `-` for standard input. Nothing is run.

With --target, XLA's compiler for that device compiles the model, though no such device is
there, and estimates its memory and its work. The exit status is 1 if it does not compile, or
does not fit.
"""

from collections.abc import Sequence

from absl import flags

import ir
from ir.errors import count
from ir.types import quote
from lower.cli import console, models, targets
from lower.cli.command import Command


def _check(arguments: Sequence[str], options: flags.FlagValues) -> None:
    if options.target is not None:
        targets.check(arguments, options)
        return
    targets.refuse_flags(options)
    graph = models.load_graph(arguments, options)
    graphs = graph.reachable_graphs()
    nodes = sum(each.get_num_nodes() for each in graphs)
    lines = [f"ok: {count(nodes, 'node')} in {count(len(graphs), 'graph')}"]
    for position, node in enumerate(graph.inputs):
        lines.append(f"input {position if node.name is None else quote(node.name)}: {node.type}")
    for node in graph.parameter_nodes:
        lines.append(f"{'parameter' if node.attrs['trainable'] else 'buffer'} {quote(str(node.name))}: {node.type}")
    lines += [f"output: {graph.get_output_node().type}", f"fingerprint: {ir.fingerprint(graph)}"]
    console.emit("\n".join([*lines, ""]))


def _define_flags(flag_values: flags.FlagValues) -> None:
    models.define_flags(flag_values)
    targets.define_flags(flag_values)


COMMAND = Command("check", "MODEL", __doc__ or "check", _check, _define_flags)
