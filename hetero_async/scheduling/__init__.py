"""From an accepted call to its outputs. docs/internals/architecture.md follows one call through them."""
