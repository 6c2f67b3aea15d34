"""The intersection of two sets, as an inner join. One graph serves sets of any size."""

import numpy as np

import ir
import lower


def intersect(first: ir.Node, second: ir.Node) -> dict[str, ir.Node]:
    def as_table(members: ir.Node) -> dict[str, ir.Node]:
        return {ir.NULL_HEADER: ir.ops.ones(ir.bit[members.shape]), "member": members}

    # A result's shape never depends on data, so the join keeps a row for each member of `first`, and marks the shared.
    both = ir.ops.join(as_table(first), as_table(second), ir.JoinType.Inner, {"member": "member"})
    return {"members": both["member"], "is_shared": both[ir.NULL_HEADER]}


def main() -> None:
    f = lower.compile(ir.trace(intersect, ir.u64["m"], ir.u64["n"]))
    squares, cubes = np.arange(10_000) ** 2, np.arange(500) ** 3
    result = f(squares, cubes)
    shared = result["members"][np.asarray(result["is_shared"])]
    np.testing.assert_array_equal(shared, np.intersect1d(squares, cubes))
    print("both a square and a cube:", *shared)


if __name__ == "__main__":
    main()
