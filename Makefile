PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install test lint paper defaults wheel-check benchmark

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[test,lint]"
	touch $@

# Three processes keep two cores busy, as many tests wait. Idle BLAS threads would spin.
test: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 3 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

paper: install
	$(BIN)/simstudy run conditions/consistency.toml
	$(BIN)/python scripts/compare_table1.py
	$(BIN)/simstudy solve draws n_draws --between 20 2000 --target empirical_sd=0.025
	$(BIN)/simstudy run conditions/subscores.toml
	$(BIN)/python scripts/subscores_operational.py

# The studies that test this package's own defaults. They take about 20 minutes of CPU.
defaults: install
	$(BIN)/simstudy run conditions/dif.toml
	$(BIN)/simstudy run conditions/subscore_misfit.toml
	$(BIN)/simstudy run conditions/misspecification.toml

wheel-check:
	PYTHON=$(PYTHON) scripts/check-install.sh

benchmark: install
	for name in everyday studies scale cluster responses calibration latent subscores screener measures designs solve r publishing refreshing; do \
		$(BIN)/python scripts/benchmarks/$$name.py || exit 1; \
	done
