"""A differential fuzzer: random graphs, called through the public API and compared with plain NumPy.

`python -m tests.fuzz --help` runs it long. `tests.fuzz.cases.random_case` gives other tests its graphs.
"""
