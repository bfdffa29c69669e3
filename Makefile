# make bench ARGS="--datasets news --models all"
PYTHON ?= python3
VENV ?= .venv
PIP = $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt

STUDY = $(VENV)/bin/python bench.py --results results/reference
TIMING = $(VENV)/bin/python bench.py --results results/reference-timing --datasets news.aa elephant musk1 --jobs 1
FOUR = news.aa news.cwx news.mf news.rsb

.PHONY: bench test lint gpu study timing report

bench: $(VENV)/.installed
	$(VENV)/bin/python bench.py $(ARGS)

test: $(VENV)/.installed-test
	$(VENV)/bin/python -m pytest --numprocesses 2 $(ARGS)

lint: $(VENV)/.installed-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

gpu: $(VENV)/.installed
	$(VENV)/bin/python benchmarks/gpu.py $(ARGS)

# Trains whatever results/reference lacks.
study: $(VENV)/.installed
	$(STUDY) --datasets paper --models all
	$(STUDY) --datasets $(FOUR) --models gdfmil abmil maxmil meanmil dsmil clamsb --protocol paper
	$(STUDY) --datasets musk1 elephant --models gdfmil --protocol paper
	$(STUDY) --datasets news.aa --models dgrmil --protocol paper
	$(STUDY) --datasets news.rsh musk1 musk2 tiger --models tadgraph --protocol paper
	$(STUDY) --datasets $(FOUR) --models gdfmil-ablation --repeats 3
	$(STUDY) --datasets $(FOUR) --models gdfmil-grid
	$(VENV)/bin/python bench.py pack --results results/reference

# Run it on an idle machine. Fewer epochs would shorten BagGraph's first stage and RGMIL's search.
timing: $(VENV)/.installed
	$(TIMING) --models all --epochs 3
	$(TIMING) --models baggraph rgmil
	$(VENV)/bin/python bench.py pack --results results/reference-timing

report: $(VENV)/.installed
	$(VENV)/bin/python bench.py report --results results/reference --timings results/reference-timing \
		--reports reports/reference

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(PIP) --editable '.[test]'
	touch $@
