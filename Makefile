PYTHON ?= python3
DATA ?= ../shared/data
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PYTEST := $(BIN)/python -m pytest --dist loadfile --no-loadscope-reorder

.PHONY: install demo test test-all lint docs bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/python -m search.run spaces/demo.yaml
	$(BIN)/python -m search.ensemble --top 3 --name demo
	$(BIN)/python -m search.predict runs/demo/ensemble spaces/sample/new.csv --task sentiment --out predictions.csv
	@cut -d, -f1,2 predictions.csv

test: install
	$(PYTEST) -n 2 -m "not slow"

test-all: test
	$(PYTEST) -n 3 -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

bench: install
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,bench]'
	$(BIN)/python -m benchmarks.speed --data-dir $(DATA)
