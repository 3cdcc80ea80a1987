VERSION := $(shell cat .python-version)
PYTHON := python$(VERSION)
BIN := .venv/bin
PIP_INSTALL := pip install --quiet --quiet --disable-pip-version-check
version_of = $(shell $(1) -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)

.PHONY: install demo test lint pytest validate bench detectors estimator docs

# An environment of another version counts as missing.
ifneq ($(call version_of,$(BIN)/python),$(VERSION))
.PHONY: .venv/pyvenv.cfg
endif
.venv/pyvenv.cfg:
	$(if $(filter $(VERSION),$(call version_of,$(PYTHON))),,$(error bhpop needs Python $(VERSION), \
		and $(PYTHON) does not run it. Install it from python.org, or with `uv python install \
		$(VERSION)`. If it is installed elsewhere, add PYTHON=/its/path to this command))
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/$(PIP_INSTALL) --editable ".[test]"
	touch $@

# A strict editable install links each file, so it is redone to pick up new ones.
install: .venv/installed
	$(BIN)/$(PIP_INSTALL) --no-deps --no-build-isolation --editable . --config-settings editable_mode=strict

demo: install
	$(BIN)/bhpop demo --out runs/demo --overwrite

test: install
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p bhpop

pytest:
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# Each dependency group of pyproject.toml has an environment of its own.
.venv/%/installed: pyproject.toml | .venv/installed
	$(BIN)/python -m venv .venv/$*
	.venv/$*/bin/$(PIP_INSTALL) --group $*
	touch $@

validate: install .venv/pesummary/installed
	PESUMMARY_PYTHON=$(abspath .venv/pesummary/bin/python) $(BIN)/pytest -m validate -s

bench: install .venv/peer/installed
	$(BIN)/python benchmarks/speed.py --peer-python .venv/peer/bin/python $(OPTIONS)

docs: install
	$(BIN)/python docs/api.py > docs/api.md

# Rebuilds the shipped networks. Their budgets are those that they had on one core.
define ship
	$(BIN)/bhpop train --model $(1) $(2) --out runs/estimator/$(1) --overwrite
	cd runs/estimator/$(1) && cp estimator.json detector*.json weights.npz $(CURDIR)/sbi_runs/estimators/$(1)
endef
estimator: install
	$(call ship,evolving-progenitor,--detector o3 --minutes 29)
	$(call ship,broken-power-law-two-peaks,--detector gwtc4 --min-events 100 --max-events 250 --minutes 33)

# Rebuilds the built-in detectors from the public data in DATA.
DATA ?= ../shared/data
detectors: install
	$(BIN)/python -m bhpop.simulators.detector.rebuild $(DATA) simulators/detector/built_in
