PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo lint test test-slow test-gpu

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

DEMO_DIR := outputs/demo/$(shell date +%Y-%m-%d_%H-%M-%S)

demo: install
	$(BIN)/python -m czsl.train --multirun +experiment=rapr_demo,ade_demo output_dir=$(DEMO_DIR)
	$(BIN)/python -m czsl.report runs=$(DEMO_DIR)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

test-slow: install
	$(BIN)/python -m pytest -m slow

test-gpu: install
	$(BIN)/python scripts/test_gpu.py
