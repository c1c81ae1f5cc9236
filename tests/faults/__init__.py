"""Graphs and calls on which a runtime is known to go wrong, with what they must give."""
