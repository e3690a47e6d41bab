# Every target sets up what it needs. Only Python 3.11 or later must be installed.

PYTHON ?= python3
VENV ?= .venv
FAULTS ?= 1000
SEED ?= 1
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: help install demo tools test faults lint format hooks stubs manifest lock clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-9s %s\n", $$1, $$2 }' Makefile

install: $(INSTALLED) ## Put moorage and the development tools in .venv

demo: $(INSTALLED) ## Schedule sample jobs on a throwaway real control plane
	@$(BIN)/moorage demo

tools: $(INSTALLED) ## Fetch the programs that the tests run
	$(BIN)/python scripts/fetch_test_tools.py

test: tools ## Run the tests, end-to-end ones included; ARGS goes to pytest
	$(BIN)/pytest $(ARGS)

faults: $(INSTALLED) ## Check every limit through 1,000 faults; FAULTS and SEED change the run
	MOORAGE_FAULTS=$(FAULTS) MOORAGE_FAULT_SEED=$(SEED) $(BIN)/pytest -qs tests/e2e/faults

lint: $(INSTALLED) ## Check style, types and the layering of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED) ## Fix what ruff can
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

hooks: $(INSTALLED) ## Have git run the checks of `make lint` before each commit
	$(BIN)/pre-commit install

stubs: $(INSTALLED) ## Generate the gRPC stubs from the protos
	$(BIN)/python scripts/generate_stubs.py

manifest: $(INSTALLED) ## Render deploy/moorage.yaml from the chart
	$(BIN)/python scripts/render_manifest.py

lock: $(INSTALLED) ## Pin the dependencies of pyproject.toml in constraints.txt
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt

clean: ## Remove the virtual environment and build output
	rm -rf $(VENV) build dist

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Moorage needs Python 3.11 or later: try make PYTHON=python3.11")'
	@echo "Installing Moorage and its dependencies into $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@$(BIN)/python -m compileall -q cli core proto shim # pip does so only for what it copies
	@touch $@
