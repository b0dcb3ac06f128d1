PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Tests run a process for each core, so each gets one thread.
ONE_THREAD := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TOKENIZERS_PARALLELISM=false

.PHONY: demo test setup lab export fresh lint docs readme bench quarto

demo: setup  ## run.ipynb on the synthetic corpus
	mkdir -p runs/notebooks
	.venv/bin/papermill run.ipynb runs/notebooks/demo.ipynb -p data demo -p preset quick -p order agce

test: setup  ## every notebook, then pytest
	$(ONE_THREAD) .venv/bin/nbdev-test
	$(ONE_THREAD) .venv/bin/pytest -n auto --maxprocesses 8 --dist worksteal

setup: .venv/.installed  ## create .venv with the tested versions

.venv/.installed: settings.ini constraints.txt pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

lab: setup
	.venv/bin/jupyter lab

export: setup  ## write hatedebias/ from nbs/; modules that no notebook exports are deleted
	.venv/bin/ruff format --quiet .
	.venv/bin/nbdev-clean
	find hatedebias -name '*.py' -delete
	.venv/bin/nbdev-export

fresh: setup  ## fail if hatedebias/ is not what nbs/ exports
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -R nbs pyproject.toml _quarto.yml "$$copy" \
	&& (cd "$$copy" && nbdev-export) && diff -r -x __pycache__ -x _modidx.py "$$copy/hatedebias" hatedebias \
	|| { echo "hatedebias/ is stale: run 'make export'." >&2; exit 1; }

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check --quiet .
	.venv/bin/mypy

docs: setup quarto  ## build the site in _docs/
	.venv/bin/nbdev-docs
	.venv/bin/python tests/check_links.py _docs

readme: setup quarto  ## write README.md from nbs/index.ipynb
	.venv/bin/nbdev-readme

quarto:
	@command -v quarto >/dev/null || { echo "This needs Quarto on the PATH: https://quarto.org/docs/get-started/ \
	or 'micromamba install -c conda-forge quarto'." >&2; exit 1; }

bench: setup  ## speed against a plain Transformers loop; pass options as ARGS="--data demo"
	.venv/bin/python -m benchmarks.speed $(ARGS)
