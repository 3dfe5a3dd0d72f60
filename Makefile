# Needs only Python 3.11 or later. Each target installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
INSTALL := $(PIP) -c constraints.txt -e

# With it, each process that a test or the demo starts would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test live lint bench migration
.NOTPARALLEL:

demo: $(VENV)/.base
	$(BIN)/stepward demo $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --dist loadfile $(ARGS)

# The only tests that call Gemini. They need a key, and cost money.
live: $(VENV)/.dev
	$(BIN)/python -m pytest tests/gemini/live.py tests/examples/real_gemini.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.compare --scenario instant $(ARGS)
	$(BIN)/python -m benchmarks.compare --scenario slow --systems stepward dbos langgraph $(ARGS)
	$(BIN)/python -m benchmarks.compare --scenario idle storage --systems stepward dbos $(ARGS)

migration: $(VENV)/.dev
	$(BIN)/python scripts/write_migration.py

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into $(VENV), which takes a minute or so the first time."
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev,bench]'
	@touch $@ $(VENV)/.base

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Stepward needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
