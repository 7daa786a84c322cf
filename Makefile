PYTHON ?= python3
VENV ?= .venv
# Installed before the rest, so that pip does not pick a build of its own. For another: make TORCH='torch==2.9.1'
TORCH ?= torch==2.13.0

BIN := $(abspath $(VENV))/bin
export SPARK_LOCAL_IP ?= 127.0.0.1

.PHONY: demo test lint bench bench-memory install clean

demo: install
	"$(BIN)/python" -m benchmarks.demo

test: install
	"$(BIN)/python" -m pytest $(ARGS)

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

bench: install
	"$(BIN)/python" -m benchmarks.speed $(ARGS)

bench-memory: install
	"$(BIN)/python" -m benchmarks.memory

install: $(VENV)/installed

$(VENV)/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --quiet $(TORCH)
	"$(BIN)/python" -m pip install --quiet --editable '.[spark,dev]'
	touch $@

clean:
	rm -rf out build dist *.egg-info
