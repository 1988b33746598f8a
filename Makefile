PYTHON ?= python3
VENV ?= .venv
# Each holds only what its targets need, so that none can hide a missing requirement of another.
CORE := $(VENV)/core
DEV := $(VENV)/dev
PEERS := $(VENV)/peers
# BLAS threads spin while they wait, which slows the other test process.
PYTEST := -m pytest -q -n 2 --durations 15
test test-interop: export OPENBLAS_NUM_THREADS = 1

.PHONY: demo test test-interop check bench docs

demo: $(CORE)/ready
	$(CORE)/bin/tfsynth demo

test: $(DEV)/ready
	$(DEV)/bin/python $(PYTEST) --dist loadfile --ignore tests/interop tests tfsynth

# Needs Java 17, PostgreSQL, MariaDB and iproute2, which .ci/run installs, and user namespaces.
test-interop: $(PEERS)/ready
	$(PEERS)/bin/python $(PYTEST) --dist loadgroup tests/interop

check: $(DEV)/ready
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

docs: $(DEV)/ready
	$(DEV)/bin/python docs/build_api.py

bench: $(PEERS)/ready
	$(PEERS)/bin/python -m benchmarks $(if $(AGAINST),--against $(AGAINST)) $(ONLY)

UV := $(VENV)/uv/bin/uv

$(UV):
	$(PYTHON) -m venv $(VENV)/uv
	$(VENV)/uv/bin/python -m pip install --quiet uv

$(CORE)/ready: PACKAGES = -e .
$(DEV)/ready: PACKAGES = -e ".[dev]"
$(PEERS)/ready: PACKAGES = -e ".[dev,all]" "moto[server]" "pyspark[connect]" nbclient \
	tensorflow-datasets importlib-resources grain datasets pymysql duckdb-engine

$(VENV)/%/ready: setup.cfg Makefile | $(UV)
	$(UV) venv --quiet --clear --python $(VENV)/uv/bin/python $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D)/bin/python $(PACKAGES)
	touch $@
