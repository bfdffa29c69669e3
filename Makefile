# make bench ARGS="--datasets news --models all"
PYTHON ?= python3
VENV ?= .venv
PIP = $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt

BENCH = $(VENV)/bin/python bench.py
STUDY = $(BENCH) --results results/study --reuse reference
FOUR = news.aa news.cwx news.mf news.rsb
MODELS = all
SUBTYPES = tcga.lung tcga.kidney tcga.brca
# The group `slides` without MambaMIL, which alone would take hours on the probes.
PROBED = linear meanmil maxmil abmil clamsb clammb dsmil transmil dtfdmil acmil patchgcn gdfmil nnmil panther deepattnmisl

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

# Trains what the package lacks into results/study, the most important first, and ships the whole cells. After a stop,
# tools/ship_folds.py ships those that are done.
study: $(VENV)/.installed
	$(STUDY) --datasets paper --models all
	$(STUDY) --datasets $(FOUR) --models gdfmil-ablation --repeats 3
	$(STUDY) --datasets $(FOUR) --models gdfmil-grid
	$(STUDY) --datasets $(FOUR) --models gdfmil abmil maxmil meanmil dsmil clamsb --protocol paper
	$(STUDY) --datasets musk1 elephant --models gdfmil --protocol paper
	$(STUDY) --datasets news.aa --models dgrmil --protocol paper
	$(STUDY) --datasets news.rsh musk1 musk2 tiger --models tadgraph --protocol paper
	$(STUDY) --datasets core --models paper --protocol tuned
	$(STUDY) --datasets $(SUBTYPES) tcga.tp53 --models slides
	$(STUDY) --datasets tcga.os --models slides
	$(STUDY) --datasets probes --models $(PROBED) gdfmil-nogfep --protocol tuned --repeats 3
	$(STUDY) --datasets tcga.type --models slides
	$(STUDY) --datasets $(SUBTYPES) --models paper
	$(STUDY) --datasets $(SUBTYPES) --models all
	$(VENV)/bin/python tools/ship_folds.py
	$(VENV)/bin/python benchmarks/assumptions.py

# Run it on an idle machine. The time left of a run starts from these timings.
timing: $(VENV)/.installed
	$(BENCH) time --results results/reference --datasets digits musk1 elephant news.aa web7 --epochs 3 --step-limit 30 --models $(MODELS)
	$(BENCH) pack --results results/reference

report: $(VENV)/.installed
	$(VENV)/bin/python reports/showcase.py

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(PIP) --editable '.[test]'
	touch $@
