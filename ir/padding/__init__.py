"""Padding: one graph of fixed sizes that computes what an open one does, for all sizes up to given capacities.

Each open axis has a capacity, and its true size is a scalar of the program. True elements come first along each axis.
What follows them is garbage, and so is its cotangent. An op's rule, `op.rule("padding")`, keeps both out of true
results, checks and gradients.

`padder` walks a graph with those rules, of which `rules` has the common ones. `sizes` holds the capacities and the true
sizes, `values` a padded node, and `helpers` the ops that only padded graphs have.
"""
