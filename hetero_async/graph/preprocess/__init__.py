"""Pre- and post-processing as part of the graph."""
