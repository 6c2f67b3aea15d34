"""Counting the work in a GPU's compiled HLO text. Without a device, XLA gives no figures for it."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = re.compile(r"(ENTRY )?%(\S+) \(.*\{$")
_INSTRUCTION = re.compile(r" +(?:ROOT )?%(\S+) = (.+?) ([a-z][\w-]*)\(([^)]*)\)(.*)")
_ARRAY = re.compile(r"\b[a-z]+(\d*)\w*\[([\d,]*)\]")
_FREE = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "opt-barrier",
    "while",
    "conditional",
    "call",
}
_PARTIAL_READS = {"gather", "slice", "dynamic-slice"}


class _Instruction(NamedTuple):
    type: str
    op: str
    arguments: str
    attributes: str

    @property
    def operands(self) -> list[str]:
        return re.findall(r"%([^\s,]+)", self.arguments)

    @property
    def shape(self) -> list[int]:
        return _numbers(_ARRAY.findall(self.type)[0][1])

    @property
    def bytes(self) -> int:
        return sum(math.prod(_numbers(dims)) * int(bits or 8) // 8 for bits, dims in _ARRAY.findall(self.type))

    def attribute(self, pattern: str) -> str:
        return next(iter(re.findall(pattern, self.attributes)), "")


Computation = dict[str, _Instruction]


def flops_and_bytes(hlo: str) -> tuple[int, int]:
    """Gives the FLOPs of products and convolutions, and the bytes that kernels read and write.

    A loop of unknown length counts once, and so does each branch.
    """
    computations: dict[str, Computation] = {}
    current: Computation = {}
    for line in hlo.splitlines():
        if header := _HEADER.match(line):
            current = computations["" if header[1] else header[2]] = {}
        elif found := _INSTRUCTION.match(line):
            current[found[1]] = _Instruction(*found.groups()[1:])

    def cost(name: str, is_fused: bool) -> Iterator[tuple[int, int]]:
        own = computations[name]
        for each in own.values():
            operands = [own[operand] for operand in each.operands]
            times = int(each.attribute(r'"known_trip_count":\{"n":"(\d+)"') or 1)
            called = each.attribute(r"(?:calls|body|branch_computations)=(\{[^}]*|[^\s,]+)")
            inner = re.findall(r"%([^\s,]+)", called)
            for callee in inner:
                yield from ((times * flops, times * moved) for flops, moved in cost(callee, each.op == "fusion"))
            if is_fused or each.op in _FREE:
                yield _flops(each, operands), 0
            else:
                read = _read(computations[inner[0]]) if each.op == "fusion" else sum(x.bytes for x in operands)
                yield _flops(each, operands), read + each.bytes

    flops, moved = map(sum, zip((0, 0), *cost("", False), strict=True))
    return flops, moved


def _read(fusion: Computation) -> int:
    """An operand that is only sliced or gathered is read in part."""
    total = 0
    for name, parameter in fusion.items():
        if parameter.op == "parameter":
            users = [each for each in fusion.values() if name in each.operands]
            is_partial = all(each.op in _PARTIAL_READS and each.operands[0] == name for each in users)
            total += min(parameter.bytes, sum(each.bytes for each in users)) if is_partial else parameter.bytes
    return total


def _flops(each: _Instruction, operands: list[_Instruction]) -> int:
    library = each.attribute(r'custom_call_target="__(cublas|cudnn\$conv\w+)')
    if each.op == "dot" or library == "cublas":
        axes = _numbers(each.attribute(r'lhs_contracting_dim(?:s=\{|ensions":\[)([^]}]*)'))
        return 2 * math.prod(each.shape) * math.prod(operands[0].shape[axis] for axis in axes)
    if not library:
        return 0
    results, filters = each, operands[1]
    if "Backward" in library:
        results, filters = (operands[1], each) if "Filter" in library else (operands[0], operands[1])
    outputs = filters.shape[each.attribute(r"dim_labels=\w+_(\w+)->").index("o")]
    return 2 * math.prod(results.shape) * math.prod(filters.shape) // outputs


def _numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))
