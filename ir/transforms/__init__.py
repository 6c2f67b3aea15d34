"""What makes functions of nodes from other things: from a graph, or from a function by a derivative or a batch."""
