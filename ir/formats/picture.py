"""A graph as a small SVG picture, which is how a notebook shows it.

A subgraph is folded into the node that runs it. Where that leaves too many boxes, so are the nodes that share the start
of their names, and at last those that follow each other.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from html import escape

from ir.core.graph import Graph
from ir.core.node import Node
from ir.formats.drawing import fitted, label

_MAX_BOXES = 48
_MAX_IN_ROW = 6
_CHARACTER, _LINE, _MARGIN, _GAP = 7.3, 15, 8, 28
_QUOTED = re.compile(r"'([^']+)'")

Box = tuple[float, float, float, float]
"""The middle, the top, the width and the height."""


def picture(graph: Graph) -> str:
    output = graph.get_output_node() if graph.has_output else None
    keys = _folded([node for node in graph.get_nodes() if node.op != "Constant" or node is output])
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node, key in keys.items():
        groups[key].append(node)
    edges = {(keys[x], keys[node]): None for node in keys for x in node.operands if x in keys and keys[x] != keys[node]}
    texts = {key: _text(key, nodes) for key, nodes in groups.items()}
    boxes = _placed(texts, list(edges))
    width = max((2 * abs(middle) + wide for middle, _, wide, _ in boxes.values()), default=0) + 2 * _MARGIN
    height = max((top + high for _, top, _, high in boxes.values()), default=0) + _MARGIN
    parts = [_edge(boxes[source], boxes[target]) for source, target in edges]
    for key, nodes in groups.items():
        is_folded = len(nodes) > 1 or bool(nodes[0].subgraphs)
        fill = "#e3ecf9" if is_folded else "#e8f3e4" if nodes[0].op in ("Input", "Parameter") else "#ffffff"
        parts.append(_box(boxes[key], texts[key], fill, output is not None and keys[output] == key))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}"'
        f' viewBox="{-width / 2:.0f} 0 {width:.0f} {height:.0f}" font-family="monospace" font-size="12"'
        f' text-anchor="middle">{"".join(parts)}</svg>'
    )


def _path(node: Node) -> list[str]:
    """Gives all parts of a node's name but the last. An origin quotes the name in a file, and then any prefixes."""
    return re.findall(r"[./]*[^./]+[./]", node.name or "".join(_QUOTED.findall(node.origin)[::-1]))


def _folded(nodes: Sequence[Node]) -> dict[Node, Hashable]:
    """Gives each node its box. A box of parameters holds no other nodes, so that edges lead downward."""
    paths = {node: _path(node) for node in nodes if node.op != "Input"}
    for depth in range(max(map(len, paths.values()), default=0), -1, -1):
        keys: dict[Node, Hashable] = {node: node.id for node in nodes}
        for node, path in paths.items():
            if path or (node.op == "Parameter" and not depth):
                keys[node] = "".join(path[:depth]), node.op == "Parameter"
        if len(set(keys.values())) <= _MAX_BOXES and (depth or not any(paths.values())):
            return keys if any(paths.values()) or len(nodes) > _MAX_BOXES else {node: node.id for node in nodes}
    run = -(-len(nodes) // (_MAX_BOXES - 2))
    return {x: ("", x.op) if x.op in ("Input", "Parameter") else ("", i // run) for i, x in enumerate(nodes)}


def _text(key: Hashable, nodes: Sequence[Node]) -> list[str]:
    if len(nodes) == 1:
        inner = sum(each.get_num_nodes() for each in nodes[0].subgraphs)
        return label(nodes[0]) + ([f"runs {inner} nodes"] if inner else [])
    assert isinstance(key, tuple)
    counts = ", ".join(f"{times} {op}" for op, times in Counter(node.op for node in nodes).most_common())
    return [fitted(f"{key[0]}*" if key[0] else f"%{nodes[0].id} to %{nodes[-1].id}"), fitted(counts)]


def _placed(texts: dict[Hashable, list[str]], edges: Sequence[tuple[Hashable, Hashable]]) -> dict[Hashable, Box]:
    """Each box lies below those that it reads, and a source just above its first reader."""
    levels: dict[Hashable, int] = {}
    for key in texts:
        levels[key] = 1 + max((levels[a] for a, b in edges if b == key and a in levels), default=-1)
    for key in texts.keys() - {target for _, target in edges}:
        levels[key] = min((levels[b] for a, b in edges if a == key), default=1) - 1
    boxes, top = {}, float(_MARGIN)
    for level in sorted(set(levels.values())):
        keys = [key for key in texts if levels[key] == level]
        for row in (keys[start : start + _MAX_IN_ROW] for start in range(0, len(keys), _MAX_IN_ROW)):
            widths = [_CHARACTER * max(map(len, texts[key])) + 2 * _MARGIN for key in row]
            left = -(sum(widths) + _GAP * (len(row) - 1)) / 2
            for key, width in zip(row, widths, strict=True):
                boxes[key] = left + width / 2, top, width, float(_LINE * len(texts[key]) + _MARGIN)
                left += width + _GAP
            top += max(boxes[key][3] for key in row) + _GAP
    return boxes


def _edge(source: Box, target: Box) -> str:
    """One that passes other rows bends around them."""
    x, y, to_x, to_y = source[0], source[1] + source[3], target[0], target[1]
    bend = 0 if 0 < to_y - y < 2 * _GAP else 180 if x >= to_x else -180
    controls = f"{x + bend:.0f} {y + _GAP / 2:.0f} {to_x + bend:.0f} {to_y - _GAP / 2:.0f}"
    curve = f"M{x:.0f} {y:.0f}C{controls} {to_x:.0f} {to_y:.0f}"
    return f'<path d="{curve}" fill="none" stroke="#888"/><circle cx="{to_x:.0f}" cy="{to_y:.0f}" r="3" fill="#888"/>'


def _box(box: Box, lines: Sequence[str], fill: str, is_output: bool) -> str:
    middle, top, width, height = box
    frame = f'x="{middle - width / 2:.0f}" y="{top:.0f}" width="{width:.0f}" height="{height:.0f}" rx="4"'
    texts = (
        f'<text x="{middle:.0f}" y="{top + _LINE * row:.0f}">{escape(line)}</text>' for row, line in enumerate(lines, 1)
    )
    return f'<rect {frame} fill="{fill}" stroke="#444" stroke-width="{3 if is_output else 1}"/>{"".join(texts)}'


Graph._picture = staticmethod(picture)
