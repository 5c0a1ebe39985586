PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test validate lint docs bench install

run: install
	@$(BIN)/tokentilt run config.yaml $(OPTIONS)

test: install
	$(BIN)/pytest -n 2 --dist worksteal

validate: install
	PYTHONPATH=tests:benchmarks $(BIN)/python -m validation $(FIGURES) $(if $(TRIALS),--trials $(TRIALS))

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint

docs: install
	$(BIN)/mkdocs build --strict

bench: install
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/prompted.py
	$(BIN)/python benchmarks/answers.py
	$(BIN)/python benchmarks/served.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/units.py
	$(BIN)/python benchmarks/full_grid.py
	$(BIN)/python benchmarks/precision.py
	$(BIN)/python benchmarks/classes.py
	$(BIN)/python benchmarks/pages.py

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
