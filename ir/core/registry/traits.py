"""What passes need to know of an op. Each op declares its own, so that no pass lists ops by name."""

import enum


class Trait(enum.Flag):
    """An op without a trait gets the cautious treatment: it stays in full precision, and counts as fusable work."""

    NONE = 0

    # What the op does

    IDENTITY = enum.auto()
    """The result is the operand."""
    REARRANGES = enum.auto()
    """The result holds elements of the operands, in places that the types and attributes alone decide."""
    SELECTS = enum.auto()
    """The result holds elements of the first operand that indices choose, or a filling."""
    PRODUCT = enum.auto()
    """It sums products of its operands' elements, and so runs in half precision under `dtype=`."""
    LOOP = enum.auto()
    """The first operand is a state, which its subgraph takes and gives again."""
    EXTREME = enum.auto()
    """It gives the largest or the least of several elements."""
    MEAN = enum.auto()
    """It gives the mean of several elements."""
    ROW_NORM = enum.auto()
    """It normalises over the last axes, and so reads each element twice."""

    COMPLEX = enum.auto()
    """It computes with complex numbers too. An op that only moves values, or has a subgraph, need not say so."""

    NARROW = enum.auto()
    """It takes or gives the narrow types too. The same ops as above need not say so."""
    UNPACKS = enum.auto()
    """Its result has several elements for each that is stored, and yet is no cheaper to compute than to keep."""

    STANDS_IN = enum.auto()
    """A pass has added it for another node, which its attribute `place` names in errors."""

    # Its derivative

    LINEAR = enum.auto()
    """It is elementwise, and its slopes are finite constants."""
    STEEP = enum.auto()
    """Its slope can be infinite where its value is finite."""

    # Its precision and range

    HALF_SAFE = enum.auto()
    """It loses little in half precision, and may run there between two products."""
    HALF_INSIDE = enum.auto()
    """It is a composite that holds products, so each node of its body gets a precision of its own."""
    BOUNDED = enum.auto()
    """Its result is of an ordinary size, however large the operands are."""
    TAKES_EPSILON = enum.auto()
    """A tiny operand is absorbed by the other, as in `variance + 1e-12`."""
    NEVER_MEANS_TO_WRAP = enum.auto()
    """It is a composite whose integer arithmetic wraps only by mistake, so overflow checks look into its body."""

    # What XLA makes of it

    FREE = enum.auto()
    """It lowers to no instruction."""
    OWN_KERNEL = enum.auto()
    """XLA fuses nothing into it, so its operands and its result are in memory."""
    MERGES_SAFELY = enum.auto()
    """It is a composite of which only the last digit changes if XLA merges its constants or inverts its divisors."""
