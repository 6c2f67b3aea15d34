"""What an optimisation did, and where its time went."""

from collections import Counter
from dataclasses import dataclass, field

PHASES = ("index", "patterns", "folding", "cleanup")


@dataclass
class PatternReport:
    attempts: int = 0
    matches: int = 0
    seconds: float = 0.0
    rejections: Counter[str] = field(default_factory=Counter)
    """The near misses, by reason."""


@dataclass
class GraphReport:
    graph: int
    """`@0`, `@1` and so on of the original's text form. The root graph is the last."""
    nodes_before: int
    nodes_after: int = 0
    iterations: int = 0
    rewrites: int = 0
    seconds: float = 0.0


@dataclass
class Report:
    """`str(report)` is a table of it all."""

    phases: dict[str, float] = field(default_factory=lambda: dict.fromkeys(PHASES, 0.0))
    """Seconds by phase. "index" is copying, indexing and scheduling."""
    patterns: dict[str, PatternReport] = field(default_factory=dict)
    cleanups: Counter[str] = field(default_factory=Counter)
    """The driver's own rewrites, by name."""
    graphs: list[GraphReport] = field(default_factory=list)
    converged: bool = True
    still_firing: list[str] = field(default_factory=list)
    """The patterns that fired in the last iterations, if a limit ended the run."""

    @property
    def iterations(self) -> int:
        return sum(graph.iterations for graph in self.graphs)

    @property
    def rewrites(self) -> int:
        return sum(graph.rewrites for graph in self.graphs)

    @property
    def seconds(self) -> float:
        return sum(graph.seconds for graph in self.graphs)

    def __str__(self) -> str:
        phases = ", ".join(f"{phase} {seconds * 1e3:.1f}" for phase, seconds in self.phases.items())
        lines = [f"{self.rewrites} rewrites in {self.iterations} iterations and {self.seconds * 1e3:.1f} ms ({phases})"]
        if not self.converged:
            lines.append(f"not converged; still firing: {', '.join(self.still_firing) or 'none'}")
        tried = {name: each for name, each in self.patterns.items() if each.attempts}
        width = max(map(len, [*tried, *self.cleanups, "pattern"]))
        lines.append(f"{'pattern':{width}}  attempts   matches        ms")
        for name, each in tried.items():
            lines.append(f"{name:{width}}  {each.attempts:8}  {each.matches:8}  {each.seconds * 1e3:8.1f}")
            lines += [f"    held back {times} times: {reason}" for reason, times in each.rejections.most_common()]
        lines += [f"{name:{width}}  {'':8}  {times:8}" for name, times in self.cleanups.items()]
        return "\n".join(lines)
