PYTHON ?= python3
BIN := .venv/bin

.PHONY: install test lint paper wheel-check benchmark

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[test,lint]"
	touch $@

test: install
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

paper: install
	$(BIN)/simstudy run conditions/consistency.toml
	$(BIN)/python scripts/compare_table1.py
	$(BIN)/simstudy run conditions/subscores.toml
	$(BIN)/python scripts/simulated_programmes.py

wheel-check:
	PYTHON=$(PYTHON) scripts/check-install.sh

benchmark: install
	for name in studies scale cluster responses calibration subscores; do \
		$(BIN)/python scripts/benchmarks/$$name.py || exit 1; \
	done
