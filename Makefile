# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Twice quiet, pip shows its errors and none of its warnings.
PIP := -m pip install --quiet --quiet --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP)
TESTED := --editable '.[hub,onnxruntime,openvino,ray,serve]' --group test
WORKERS ?= 2
PYTEST := -m pytest -q --numprocesses $(WORKERS)
TORCH := torch==2.13.0

.PHONY: demo test test-slow test-newest test-lowest lint torch bench

demo: .venv/demo
	$(BIN)/python examples/demo.py $(if $(MODEL),"$(MODEL)")

test: .venv/test
	$(BIN)/python $(PYTEST)

test-slow: .venv/bench
	$(BIN)/python $(PYTEST) -m slow

# PyTorch is left out, since its CPU build may not be at hand for that Python.
test-newest:
	"$$(.ci/newest-python)" -m venv .venv/newest
	.venv/newest/bin/python $(PIP) --upgrade 'pip>=25.1'
	.venv/newest/bin/python $(PIP) $(TESTED)
	TESTS_MAY_LACK=torch .venv/newest/bin/python $(PYTEST)

test-lowest:
	$(PYTHON) -m venv .venv/lowest
	$(PYTHON) .ci/lowest.py > .venv/lowest/constraints.txt
	.venv/lowest/bin/python $(PIP) --upgrade 'pip>=25.1'
	.venv/lowest/bin/python $(PIP) --constraint .venv/lowest/constraints.txt $(TORCH) $(TESTED)
	.venv/lowest/bin/python $(PYTEST)

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict hetero_async executors devices
	$(BIN)/lint-imports

bench: .venv/bench
	$(BIN)/python -m benchmarks.serving

# Apart from `test`, because some package indexes answer with a CUDA build of several gigabytes.
torch: .venv/pip
	$(INSTALL) $(TORCH)

.venv/pip:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --upgrade 'pip>=25.1'
	touch $@

.venv/demo: pyproject.toml .venv/pip
	$(INSTALL) --editable '.[onnxruntime]'
	touch $@

.venv/test: pyproject.toml .venv/pip
	$(INSTALL) $(TESTED)
	touch $@

.venv/lint .venv/bench: .venv/%: .venv/test
	$(INSTALL) --group $*
	touch $@
