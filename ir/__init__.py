"""Internal: the graph, its ops, passes over it, and the importers."""
