PYTHON ?= python3
# pyfixest, one rival in the benchmark, has no build for Python 3.15.
PYFIXEST_PYTHON ?= python3.14
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
export PYSPARK_PYTHON := $(BIN)/python

is_current = $(shell $(1) -c 'import sys; print(sys.version_info >= (3, 15))' 2>/dev/null)
ifneq ($(call is_current,$(PYTHON)),True)
$(error This project needs Python 3.15 or later, and $(PYTHON) is not that. Name one: make PYTHON=python3.15)
endif
# An environment that an older Python made is made again.
ifneq ($(call is_current,"$(BIN)/python"),True)
.PHONY: $(VENV)/pyvenv.cfg
endif

.DEFAULT_GOAL := demo
.PHONY: demo test test-all lint bench pyfixest

demo: $(VENV)/test
	"$(BIN)/python" examples/flights.py

test: $(VENV)/test
	"$(BIN)/python" -m pytest --numprocesses 2 --maxfail 10

# Adds the examples, every store, clusters, Spark Connect, PostgreSQL, MariaDB, packaging and MLflow.
test-all: test $(VENV)/dev
	"$(BIN)/python" -m pytest --numprocesses 2 -m slow
	"$(BIN)/python" -m pytest -m deployment

lint: $(VENV)/dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

bench: $(VENV)/test
	"$(BIN)/python" benchmarks/speed.py $(JOBS)

# Once this environment exists, the benchmark also races pyfixest.
pyfixest: $(VENV)/pyvenv.cfg
	$(PYFIXEST_PYTHON) -m venv $(VENV)/pyfixest
	$(VENV)/pyfixest/bin/python -m pip install --quiet --upgrade pyfixest pyarrow

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv --clear $(VENV)

# A file for each extra that is installed.
$(VENV)/test $(VENV)/dev: pyproject.toml $(VENV)/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet --editable ".[$(@F)]"
	touch $@
