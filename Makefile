PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: install demo test lint pytest validate bench detectors estimator docs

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
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p bhpop

pytest:
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# pesummary caps numpy and matplotlib, so it has an environment of its own.
.venv/pesummary/installed: | .venv/installed
	$(PYTHON) -m venv .venv/pesummary
	.venv/pesummary/bin/pip install --quiet --disable-pip-version-check pesummary
	touch $@

validate: install .venv/pesummary/installed
	PESUMMARY_PYTHON=$(abspath .venv/pesummary/bin/python) $(BIN)/pytest -m validate -s

bench: install
	$(BIN)/python benchmarks/speed.py $(OPTIONS)

docs: install
	$(BIN)/python docs/api.py > docs/api.md

# Rebuilds the shipped network.
SHIPPED := evolving-progenitor
estimator: install
	$(BIN)/bhpop train --model $(SHIPPED) --detector o3 --minutes 26 --catalogs 192000 \
		--out runs/estimator --overwrite
	cp $(addprefix runs/estimator/,estimator.json detector.json weights.npz) sbi_runs/estimators/$(SHIPPED)

# Rebuilds the built-in detectors from the public data in DATA.
DATA ?= ../shared/data
CALIBRATE := $(BIN)/bhpop calibrate --overwrite
O3_NOISE := $(DATA)/noise/T2000012_aligo_O3actual_H1.txt $(DATA)/noise/T2000012_aligo_O3actual_L1.txt
detectors: install
	$(CALIBRATE) --injections $(DATA)/gwtc3/injections_o3.h5 --events $(DATA)/gwtc3/o3 \
		--snr-tables $(DATA)/formats/GWTC-2.csv $(DATA)/formats/GWTC-3-confident.csv \
		--noise $(O3_NOISE) --out runs/detectors/o3
	$(CALIBRATE) --like runs/detectors/o3 --injections $(DATA)/gwtc2/injections.h5 \
		--noise $(O3_NOISE) --out runs/detectors/gwtc2
	$(CALIBRATE) --like runs/detectors/o3 --noise $(DATA)/noise/T2000012_aligo_O4high.txt \
		--out runs/detectors/o4
	$(CALIBRATE) --like runs/detectors/o3 --noise $(DATA)/noise/AplusDesign.txt \
		--out runs/detectors/o5
	for name in o3 gwtc2 o4 o5; do \
		cp runs/detectors/$$name/detector.json simulators/detectors/$$name.json; done
