# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Twice quiet, pip shows its errors and none of its warnings.
INSTALL := $(BIN)/python -m pip install --quiet --quiet --disable-pip-version-check

.PHONY: demo test test-slow lint torch bench

demo: .venv/demo
	$(BIN)/python examples/demo.py $(if $(MODEL),"$(MODEL)")

test: .venv/test
	$(BIN)/python -m pytest -q

test-slow: .venv/test
	$(BIN)/python -m pytest -q -m slow

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict hetero_async executors devices
	$(BIN)/lint-imports

bench: .venv/bench
	$(BIN)/python -m benchmarks.serving

# Apart from `test`, because some package indexes answer with a CUDA build of several gigabytes.
torch: .venv/pip
	$(INSTALL) torch==2.13.0

.venv/pip:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) --upgrade 'pip>=25.1'
	touch $@

.venv/demo: pyproject.toml .venv/pip
	$(INSTALL) --editable '.[onnxruntime]'
	touch $@

.venv/test: pyproject.toml .venv/pip
	$(INSTALL) --editable '.[hub,onnxruntime,openvino,ray,serve]' --group test
	touch $@

.venv/lint .venv/bench: .venv/%: .venv/test
	$(INSTALL) --group $*
	touch $@
