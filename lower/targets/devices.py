"""The devices that can be compiled for. This module does not import JAX."""

import math
from dataclasses import dataclass

from ir.errors import InputError, brief, suggest

_GIB = 2**30


@dataclass(frozen=True)
class Gpu:
    capability: str
    cores: int
    units_per_core: int
    gigahertz: float
    shared_bytes_per_core: int
    cache_bytes: int
    bytes_per_second: int
    memory_bytes: int
    platform, extra, module = "cuda", "cuda", "jax_plugins"

    def topology(self, devices: int) -> dict[str, str]:
        """Gives the arguments of JAX's `get_topology_desc`. The text is XLA's `GpuTargetConfigProto`."""
        description = f"""
            platform_name: "CUDA"
            gpu_device_info {{
                cuda_compute_capability {{ {self.capability} }}
                core_count: {self.cores} fpus_per_core: {self.units_per_core} clock_rate_ghz: {self.gigahertz}
                threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
                registers_per_core_limit: 65536 registers_per_block_limit: 65536
                block_dim_limit_x: {2**31 - 1} block_dim_limit_y: 65535 block_dim_limit_z: 65535
                shared_memory_per_block: 49152 shared_memory_per_core: {self.shared_bytes_per_core}
                shared_memory_per_block_optin: {self.shared_bytes_per_core - 1024}
                l2_cache_size: {self.cache_bytes} memory_bandwidth: {self.bytes_per_second}
                device_memory_size: {self.memory_bytes}
            }}"""
        return {"topology_name": "gpu", "platform": "cuda", "target_config": description, "topology": f"1x1x{devices}"}


@dataclass(frozen=True)
class Tpu:
    generation: str
    rank: int
    """That of the grid in which its chips are wired."""
    memory_bytes: int
    platform, extra, module = "tpu", "tpu", "libtpu"

    def topology(self, devices: int) -> dict[str, str]:
        """Gives those for the smallest slice with so many chips."""
        sides = [2, 2, 1][: self.rank]
        while math.prod(sides) < devices:
            sides = sorted([2 * min(sides), *sorted(sides)[1:]])
        return {"topology_name": f"{self.generation}:{'x'.join(map(str, sides))}", "platform": "tpu"}


Target = Gpu | Tpu

TARGETS: dict[str, Target] = {
    "a100": Gpu("major: 8", 108, 64, 1.41, 167_936, 40 << 20, 2_039 * 10**9, 80 * _GIB),
    "h100": Gpu(
        "major: 9 feature_extension: ACCELERATED_FEATURES", 132, 128, 1.98, 233_472, 50 << 20, 3_350 * 10**9, 80 * _GIB
    ),
    "tpu-v4": Tpu("v4", 3, 32 * _GIB),
    "tpu-v5e": Tpu("v5e", 2, 16 * _GIB),
    "tpu-v5p": Tpu("v5p", 3, 95 * _GIB),
    "tpu-v6e": Tpu("v6e", 2, 32 * _GIB),
}


def find_target(name: str) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise InputError(f"target: expected one of {', '.join(TARGETS)}, got {brief(name)}{suggest(name, TARGETS)}")
    return TARGETS[name]
