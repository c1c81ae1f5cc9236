"""Timing models through the real scheduler: the one load driver, and the choice of a plan by measurement."""
