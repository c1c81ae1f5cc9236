"""Ratios against peers, measured side by side. Run one with `python -m benchmarks.<name>`."""

import tests.conftest  # noqa: F401  (switches the runtimes' telemetry off before a peer imports them)
