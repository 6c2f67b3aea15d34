"""What compiling for a target tells."""

from dataclasses import dataclass, field

from ir.errors import count
from ir.passes.memory import amount


@dataclass(frozen=True)
class TargetReport:
    """Estimates for one of the devices. What cannot be counted is None."""

    target: str
    devices: int
    compile_seconds: float
    argument_bytes: int
    result_bytes: int
    temporary_bytes: int
    device_bytes: int
    flops: int | None
    bytes_moved: int | None
    largest_values: list[tuple[str, int]]
    """Nodes with the bytes of their whole values. XLA may fuse one away."""
    hlo: str = field(repr=False)

    @property
    def peak_bytes(self) -> int:
        return self.argument_bytes + self.result_bytes + self.temporary_bytes

    @property
    def fits(self) -> bool:
        return self.peak_bytes <= self.device_bytes

    def __str__(self) -> str:
        parts = {"arguments": self.argument_bytes, "results": self.result_bytes, "temporaries": self.temporary_bytes}
        lines = [
            f"compiles for {count(self.devices, 'device')} of {self.target} in {self.compile_seconds:.1f} s",
            f"estimated peak memory of each: {amount(self.peak_bytes)} of {amount(self.device_bytes)}"
            f" ({', '.join(f'{name} {amount(size)}' for name, size in parts.items())})",
            f"estimated FLOPs: {'unknown' if self.flops is None else f'{self.flops:.3g}'}",
            f"estimated bytes moved: {'unknown' if self.bytes_moved is None else amount(self.bytes_moved)}",
            "largest values:",
            *(f"  {amount(size)}: {node}" for node, size in self.largest_values),
        ]
        return "\n".join(lines)
