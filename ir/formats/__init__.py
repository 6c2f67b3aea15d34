"""Reading and writing graphs. Each format translates at the boundary, and the builder then verifies."""
