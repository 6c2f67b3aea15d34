"""The worklist that rewrites one graph.

An iteration visits one generation of nodes in order. Edits apply at once, and put only the nodes near them in the
next generation, so a cascade of rewrites costs its length and not that times the size of the graph.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter

from ir.core.graph import Graph
from ir.core.node import Node
from ir.core.origins import origin
from ir.core.registry.operation import Effect
from ir.errors import GraphError, brief
from ir.rewrite.cleanup import Duplicates, fold
from ir.rewrite.editor import Editor
from ir.rewrite.pattern import Candidate, NoMatch, Pattern
from ir.rewrite.records import Built, GraphTable, Rewrite
from ir.rewrite.report import GraphReport, PatternReport, Report
from ir.types.dimensions import paired_dims, types_agree

_MATCHES_PER_NODE = 50
"""Without `max_iter`, this ends patterns that undo each other all over a graph, or that multiply its nodes."""
_RECENT_ITERATIONS = 4


@dataclass
class Job:
    """What the drivers of a graph and of its subgraphs share."""

    patterns: Sequence[Pattern]
    """By ascending priority."""
    max_iter: int
    fast_math: bool
    fold_limit: int
    is_protected: Callable[[Node], bool] | None
    is_frozen: Callable[[Node], bool]
    fingerprint: str | None
    """None when no records are wanted."""
    report: Report = field(default_factory=Report)
    rewrites: list[Rewrite] = field(default_factory=list)
    table: GraphTable = field(default_factory=GraphTable)
    finished: dict[Graph, Graph] = field(default_factory=dict)
    with_complex: set[Graph] = field(default_factory=set)


def _for_types_of(graph: Graph, job: Job) -> Sequence[Pattern]:
    """Our own patterns take all that is no float for an integer, so they leave graphs with complex numbers alone."""
    own = any(node.type.has_complex for node in graph.get_nodes())
    if not own and job.with_complex.isdisjoint(each for node in graph.get_nodes() for each in node.subgraphs):
        return job.patterns
    job.with_complex.add(graph)
    return [each for each in job.patterns if not getattr(each.apply, "__module__", "").startswith("ir.rewrite.")]


class Driver:
    def __init__(self, job: Job, original: Graph) -> None:
        self._job = job
        self._editor = Editor(original, job.finished)
        self._patterns = _for_types_of(original, job)
        self._editor.patterns, self._editor.fast_math = self._patterns, job.fast_math
        self._duplicates = Duplicates(self._editor)
        self._protected: set[Node] = set()
        for node, copy in zip(original.get_nodes(), self._editor.nodes(), strict=True):
            self._note_protection(node, copy)
        self._active: Sequence[Pattern] = ()
        self._by_op: dict[str, list[Pattern]] = {}
        self._changed: dict[Node, None] = {}
        self._last_fired: dict[str, int] = {}
        self._matches_left = _MATCHES_PER_NODE * max(original.get_num_nodes(), 100)
        self.report = GraphReport(len(job.finished), original.get_num_nodes())

    def _note_protection(self, asked: Node, node: Node) -> None:
        # An annotation is for another tool, which would miss it.
        is_narrow = any(each.type.has_narrow for each in (node, *node.operands))  # Patterns know ordinary types.
        if node.annotations or is_narrow or (self._job.is_protected is not None and self._job.is_protected(asked)):
            self._protected.add(node)

    def run(self) -> Graph:
        with origin(""):  # The editor gives new nodes the origin of what they replace.
            if self._job.max_iter != 0 and not self._converges():
                report, recent = self._job.report, self.report.iterations - _RECENT_ITERATIONS
                report.converged = False
                firing = (name for name, last in self._last_fired.items() if last > recent)
                report.still_firing = list(dict.fromkeys([*report.still_firing, *firing]))
        return self._editor.finish(keep_numbers=self._job.fingerprint is None)

    def _converges(self) -> bool:
        job, editor = self._job, self._editor
        priorities = sorted({pattern.priority for pattern in self._patterns}) or [0]
        limit = job.max_iter if job.max_iter > 0 else max(self.report.nodes_before, 10) * len(priorities)
        for node in editor.graph.parameter_nodes:
            if job.is_frozen(node) and node not in self._protected:
                self._commit("freeze_parameter", node, editor.graph.constant(node.attrs["value"]))
        if unused := editor.remove_unused(editor.nodes(), self._may_remove):
            self._record("remove_unused", None, None, ((), ()), unused)
        for priority in priorities:
            self._active, self._by_op = [each for each in self._patterns if each.priority <= priority], {}
            generation = editor.nodes()
            if priority != priorities[0]:
                generation = [n for n in generation if any(p.priority == priority for p in self._patterns_for(n.op))]
            while generation:
                if self.report.iterations >= limit or (job.max_iter < 0 and self._matches_left < 0):
                    return False
                generation = self._visit_all(generation)
        return True

    def _visit_all(self, generation: Sequence[Node]) -> list[Node]:
        """Gives the next generation: the nodes that changed, and those whose patterns can see one of them."""
        self.report.iterations += 1
        self._changed = {}
        for node in generation:
            if node in self._editor:
                self._visit(node)
        reached = level = dict.fromkeys(node for node in self._changed if node in self._editor)
        for _ in range(max((pattern.depth for pattern in self._active), default=1) - 1):
            level = dict.fromkeys(user for node in level for user in self._editor.users(node) if user not in reached)
            reached = reached | level
        return self._editor.in_order(reached)

    def _visit(self, node: Node) -> None:
        phases, start = self._job.report.phases, perf_counter()
        self._clean(node)
        phases["cleanup"] += (cleaned := perf_counter()) - start
        if node not in self._editor or node in self._protected:
            return
        if self._editor.is_constant(node):
            if (constant := fold(self._editor, node, self._job.fold_limit)) is not None:
                self._commit("fold_constant", node, constant)
            phases["folding"] += perf_counter() - cleaned
        for pattern in self._patterns_for(node.op) if node in self._editor else ():
            if self._attempt(pattern, node):
                break

    def _clean(self, node: Node) -> None:
        if node.op == "NOP" and node not in self._protected and node.type == node.operands[0].type:
            self._commit("remove_identity", node, node.operands[0])
        elif (pair := self._duplicates.find(node)) and pair[0] not in self._protected:
            self._commit("merge_constants" if node.op == "Constant" else "merge_duplicates", *pair)

    def _patterns_for(self, op: str) -> list[Pattern]:
        if op not in self._by_op:
            self._by_op[op] = [each for each in self._active if op in each.roots or not each.roots]
        return self._by_op[op]

    def _attempt(self, pattern: Pattern, node: Node) -> bool:
        report, start = self._job.report.patterns[pattern.name], perf_counter()
        report.attempts += 1
        try:
            fired = any(self._try(pattern, node, each, report) for each in pattern.candidates(self._editor, node))
        except Exception as error:
            cause = str(error) if isinstance(error, GraphError) else f"{type(error).__name__}: {error}"
            raise GraphError(f"pattern {pattern.name!r} failed at {node.describe()}: {cause}") from error
        self._editor.discard_pending()
        report.seconds += (elapsed := perf_counter() - start)
        self._job.report.phases["patterns"] += elapsed
        return fired

    def _try(self, pattern: Pattern, root: Node, candidate: Candidate | NoMatch, report: PatternReport) -> bool:
        outcome = candidate if isinstance(candidate, NoMatch) else self._build(pattern, root, candidate)
        if isinstance(outcome, NoMatch):
            report.rejections[outcome.reason] += 1
        if not isinstance(outcome, Node) or outcome is root:
            self._editor.discard_pending()
            return False
        assert isinstance(candidate, Candidate)
        self._commit(pattern.name, root, outcome, candidate.nodes if pattern.keeps_effects else ())
        report.matches += 1
        self._matches_left -= 1
        self._last_fired[pattern.name] = self.report.iterations
        return True

    def _build(self, pattern: Pattern, root: Node, candidate: Candidate) -> Node | NoMatch | None:
        if not self._protected.isdisjoint(candidate.nodes):
            return NoMatch("a matched node is protected")
        new = candidate.build()
        if not isinstance(new, Node):
            if new is not None and not isinstance(new, NoMatch):
                raise GraphError(f"expected a node, None or a NoMatch from it, got {brief(new)}")
            return new
        if root.op == "Parameter":
            return NoMatch("a parameter stays unless it is frozen")
        if not root.type.is_concrete and types_agree(new.type, root.type) and _may_differ(new, root):
            return NoMatch("the sizes are not known to be equal")
        return self._check_effects(pattern, root, candidate.nodes) or new

    def _check_effects(self, pattern: Pattern, root: Node, matched: Sequence[Node]) -> NoMatch | None:
        if not pattern.keeps_effects:
            return NoMatch("the root checks, draws or prints") if root.effects else None
        moved = self._editor.in_order({node for node in matched if node.effects and node is not root})
        if moved and self._editor.effects_between(moved[0], root) > len(moved):
            return NoMatch("another check, draw or print lies between the matched ones")
        before = after = Effect.PURE
        for node in (root, *moved):
            before |= node.effects
        for node in self._editor.pending():
            after |= node.effects
        return None if before & ~Effect.FAILS == after & ~Effect.FAILS else NoMatch("a draw or a print would be lost")

    def _may_remove(self, node: Node) -> bool:
        return not node.effects and node.op not in ("Input", "Parameter") and node not in self._protected

    def _commit(self, name: str, old: Node, new: Node, absorbed: Sequence[Node] = ()) -> None:
        """`absorbed` are nodes whose effects the replacement has taken over."""
        editor = self._editor
        added, users = editor.pending(), list(editor.users(old))
        records = ((), ()) if self._job.fingerprint is None else self._job.table.record(added)
        editor.replace(old, new)
        for node in added:
            self._note_protection(node, node)
        removed = editor.remove_unused(
            [*old.operands, *added], lambda node: self._may_remove(node) or (bool(node.effects) and node in absorbed)
        )
        self._changed.update(dict.fromkeys([*added, *users]))
        for operand in (operand for node in (old, *removed) for operand in node.operands if operand in editor):
            if len(remaining := list(islice(editor.users(operand), 2))) == 1:  # Patterns may wait for a sole use.
                self._changed[remaining[0]] = None
        self._record(name, old, new, records, removed)

    def _record(self, name: str, old: Node | None, new: Node | None, built: Built, removed: Iterable[Node]) -> None:
        job = self._job
        self.report.rewrites += 1
        if name not in job.report.patterns:
            job.report.cleanups[name] += 1
        if job.fingerprint is not None:
            place = name, job.fingerprint, len(job.rewrites), self.report.graph, self.report.iterations
            root, replacement, source = (None, None, "") if old is None or new is None else (old.id, new.id, old.origin)
            gone = tuple(node.id for node in removed)
            job.rewrites.append(Rewrite(*place, root, replacement, built[0], gone, built[1], source))


def _may_differ(new: Node, old: Node) -> bool:
    """Two unknown dimensions look alike, but need not be equal."""
    return any(first is None or first != second for first, second in paired_dims(new.type, old.type) or ())
