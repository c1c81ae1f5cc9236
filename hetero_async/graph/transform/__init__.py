"""Changing a model, or making another from it."""
