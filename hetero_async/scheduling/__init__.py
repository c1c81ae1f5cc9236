"""From an accepted call to its outputs. docs/architecture.md follows one call through these modules."""
