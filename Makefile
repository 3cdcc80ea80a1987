PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: install demo test validate bench

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) "setuptools>=77" --editable ".[test]"
	touch $@

# A strict editable install links each file, so it is redone to pick up new ones.
install: .venv/installed
	$(PIP) --no-deps --no-build-isolation --editable . --config-settings editable_mode=strict

demo: install
	$(BIN)/bhpop demo --out runs/demo --overwrite

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p bhpop
	$(BIN)/pytest --numprocesses 2 --dist loadfile

validate: install
	$(BIN)/pytest -m validate -s

bench: install
	$(BIN)/python benchmarks/speed.py
