# make bench ARGS="--datasets news --models all"
PYTHON ?= python3
VENV ?= .venv
PIP = $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt

BENCH = $(VENV)/bin/python bench.py
STUDY = $(BENCH) --results results/study --reuse reference
FOUR = news.aa news.cwx news.mf news.rsb
MODELS = all
KIDNEY ?= datasets/tcga-kidney
# Not in the package, as the cohort's labels are for non-commercial use.
SLIDES = $(BENCH) --results results/kidney --features $(KIDNEY)/features --models all

.PHONY: bench test lint gpu study timing report

bench: $(VENV)/.installed
	$(VENV)/bin/python bench.py $(ARGS)

test: $(VENV)/.installed-test
	$(VENV)/bin/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# At most eight minutes. The output goes to $OUT, or to results/gpu.
gpu: $(VENV)/.installed
	$(VENV)/bin/python benchmarks/gpu.py $(ARGS)

# Gathers the whole study in results/study, the most important first, and trains what the package lacks. Copy a pack
# to results/reference once its cells are whole. KIDNEY holds slides.csv, outcomes.csv and features/.
study: $(VENV)/.installed
	$(STUDY) --datasets paper --models all
	$(STUDY) --datasets $(FOUR) --models gdfmil-ablation --repeats 3
	$(STUDY) --datasets $(FOUR) --models gdfmil-grid
	$(STUDY) --datasets core --models paper --protocol tuned
	$(SLIDES) --datasets $(KIDNEY)/slides.csv
	$(SLIDES) --datasets $(KIDNEY)/outcomes.csv --time-column survival_months --censored-column censorship
	$(BENCH) pack --results results/kidney
	$(STUDY) --datasets $(FOUR) --models gdfmil abmil maxmil meanmil dsmil clamsb --protocol paper
	$(STUDY) --datasets musk1 elephant --models gdfmil --protocol paper
	$(STUDY) --datasets news.aa --models dgrmil --protocol paper
	$(STUDY) --datasets news.rsh musk1 musk2 tiger --models tadgraph --protocol paper
	$(BENCH) pack --results results/study
	$(VENV)/bin/python benchmarks/assumptions.py

# Run it on an idle machine. The time left of a run starts from these timings.
timing: $(VENV)/.installed
	$(BENCH) time --results results/reference --datasets digits musk1 elephant news.aa web7 --epochs 3 --models $(MODELS)
	$(BENCH) pack --results results/reference

report: $(VENV)/.installed
	$(BENCH) report --results results/reference --reports reports/reference
	$(BENCH) report --results results/kidney --reports reports/kidney
	$(VENV)/bin/python reports/showcase.py

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(PIP) --editable '.[test]'
	touch $@
