PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# BLAS threads spin while they wait, which slows the other test process.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --durations 15

.PHONY: demo test test-interop check bench docs

demo: $(VENV)/has-core
	$(BIN)/tfsynth demo

test: $(VENV)/has-dev
	$(PYTEST) --dist loadfile --ignore tests/interop tests tfsynth

# Needs Java 17, PostgreSQL, MariaDB and iproute2, which .ci/run installs, and user namespaces.
test-interop: $(VENV)/has-peers
	$(PYTEST) --dist loadgroup tests/interop

check: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-dev
	$(BIN)/python docs/build_api.py

bench: $(VENV)/has-peers
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

$(VENV)/has-core: setup.cfg | $(BIN)/uv
	$(INSTALL) -e . && touch $@

$(VENV)/has-dev: setup.cfg | $(BIN)/uv
	$(INSTALL) -e ".[dev]" && touch $@

$(VENV)/has-peers: setup.cfg | $(BIN)/uv
	$(INSTALL) -e ".[dev,all]" "moto[server]" "pyspark[connect]" nbclient tensorflow-datasets importlib-resources grain array-record \
		pymysql duckdb-engine && touch $@
