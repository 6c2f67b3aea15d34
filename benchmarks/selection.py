"""Chooses the rows for the manual's performance page. A benchmark's own output has them all."""

from collections.abc import Sequence

from benchmarks.harness import Line, tables

# The page shows these beside the headlines and the misses. They are ordinary cases where a headline's size is hard on
# the peer, our weak spots, and the source of each figure that the README quotes.
SHOWN = {
    "kernels": ["i64 matmul 1024x1024x1024", "i128 matmul 512x512x512", "left join 1M by 1M, skewed keys"],
    "calls": [
        "a call, over bare `jax.jit`",
        'the same under `jit`, `checks="raise"`',
        'the same under `jit`, `checks="deferred"`',
    ],
    "message_passing": [
        "sum, 1.2M edges, uniform: forward, prepared",
        "mean, 1.2M edges, uniform: forward and backward",
    ],
    "buckets": [
        "200 tokens of distilgpt2 by dynamo: compilations",
        "MiniLM (8, 116) in a bucket of 128",
        "MiniLM, 500 calls of up to 256 tokens with compiling: sooner by buckets",
        "Piper, 20 sentences of 3 to 22 words: compilations",
    ],
    "training": ["exported Adam step, 2 layers of 64, (16, 32)"],
    "sciml": ["case 001, 1,000 inputs at once"],
    "custom_ops": ["register_op, attention 1024x256"],
    "rewriting": ["stateless loop"],
    "compile_time": [
        "random DAG: compile time per node, 10,000 nodes over 1,000",
        "MPC minimum/i32, 2,570 nodes",
        "MPC join/left, 6,418 nodes",
    ],
    "scaling": ["i64 matmul, 512 rows to 5,120, by 512x512: our growth over the larger of the peer's and 10"],
    "files": ["`ir.load`, 100 arrays"],
}


def excerpt(module: str, lines: Sequence[Line]) -> str:
    """The module's tables for the page, and a count of the lines that they leave out."""
    names = SHOWN.get(module, [])
    shown = [line for line in lines if line.is_headline or line.missed or line.name in names]
    if len(shown) == len(lines):
        return tables(shown)
    rest = f"`make bench ARGS={module}` prints {len(lines) - len(shown)} more, of which none missed a target."
    if not shown:
        return rest
    return f"{tables(shown)}\n\n{rest}"


def absent(module: str, lines: Sequence[Line]) -> list[str]:
    """The chosen rows that a run did not give, because they were renamed or their test data is missing."""
    measured = {line.name for line in lines}
    return [name for name in SHOWN.get(module, []) if name not in measured]
