# Pass settings on with ARGS:  make run ARGS="--config data=PATH"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The build of torch, such as cpu or cu126. With auto, uv selects it from the NVIDIA driver.
TORCH_BUILD ?= auto

.PHONY: run test test-all lint docs install

run: $(VENV)/.runtime
	$(BIN)/snakemake --cores all $(or $(ARGS),--configfile workflow/demo.yaml)

test: install
	$(BIN)/pytest -n auto -m "not slow" $(ARGS)

test-all: install
	$(BIN)/pytest -n auto $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakemake --lint

docs: install
	$(BIN)/python -m docs.generate
	$(BIN)/mkdocs build --strict

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(PIP_OPTIONS) --editable '.[dev]'
	touch $(VENV)/.runtime $@

$(VENV)/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(PIP_OPTIONS) --editable .
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("wsod needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$@ install --quiet uv
	$(BIN)/uv pip install --python $(BIN)/python --torch-backend $(TORCH_BUILD) --no-deps torch torchvision \
		|| echo "That build of torch is unavailable. Installing PyPI's instead."
