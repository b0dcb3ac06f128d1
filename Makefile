PYTHON ?= python3
INSTALL ?= .venv/bin/pip install --quiet --no-compile
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Compiling all 18,000 installed files takes minutes, so only those that get imported are compiled, and kept.
unexport PYTHONDONTWRITEBYTECODE
WARM := import distributed, hatedebias, ipykernel.kernelapp, papermill, seaborn; hatedebias.debias; \
	from transformers import AutoModel, AutoTokenizer, BertModel, BertTokenizer
# Tests run a process for each core, so each gets one thread.
ONE_THREAD := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 TOKENIZERS_PARALLELISM=false
# The sources that are no notebooks: the list of public names, and the web page's style sheet, script and template.
ASSETS := cp nbs/_public.pyi hatedebias/__init__.pyi && cp nbs/support/page.* hatedebias/support/
# The first page as Markdown, its links pointing into nbs/.
README := .venv/bin/jupyter nbconvert --to markdown --stdout --log-level ERROR nbs/index.ipynb \
	| sed -E 's,\]\(([a-z_/]+\.(ipynb|png|svg))([\#)]),](nbs/\1\3,g'

.PHONY: demo test test-pages test-suite setup lab export fresh lint docs bench gpu-check quarto

demo: setup  ## run.ipynb on the synthetic corpus
	mkdir -p runs/notebooks
	.venv/bin/papermill run.ipynb runs/notebooks/demo.ipynb -p data demo -p preset quick -p order agce

test: test-pages test-suite  ## every notebook, then pytest

test-pages: setup
	$(ONE_THREAD) .venv/bin/nbdev-test $(if $(PAGE_WORKERS),--n-workers $(PAGE_WORKERS))

test-suite: setup
	$(ONE_THREAD) .venv/bin/pytest -n auto --maxprocesses 8 --dist worksteal --durations 10

setup: .venv/.compiled  ## create .venv with the tested versions

.venv/.installed: settings.ini constraints.txt pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(INSTALL) --constraint constraints.txt --editable ".[dev]"
	touch $@

.venv/.compiled: .venv/.installed
	.venv/bin/python -W ignore -c "$(WARM)"
	touch $@

lab: setup
	.venv/bin/jupyter lab

export: setup  ## write hatedebias/, the reference and README.md from nbs/; modules that no notebook exports are deleted
	.venv/bin/ruff format --quiet .
	.venv/bin/nbdev-clean
	find hatedebias -name '*.py' -delete
	.venv/bin/nbdev-export && $(ASSETS)
	.venv/bin/nbdev-test 'nbs/reference*' --save --n-workers 0
	.venv/bin/nbdev-clean
	$(README) > README.md

fresh: .venv/.installed  ## fail if hatedebias/ or README.md is not what nbs/ exports
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -R nbs pyproject.toml _quarto.yml "$$copy" \
	&& (cd "$$copy" && nbdev-export && $(ASSETS)) && diff -r -x __pycache__ -x _modidx.py -x py.typed "$$copy/hatedebias" hatedebias \
	&& $(README) | diff - README.md \
	|| { echo "The export is stale: run 'make export'." >&2; exit 1; }

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check --quiet .
	.venv/bin/mypy

docs: .venv/.installed quarto  ## build the site in _docs/
	.venv/bin/nbdev-docs --n-workers 1  # more workers read the whole project again for every page
	.venv/bin/python tests/check_links.py _docs

quarto:
	@command -v quarto >/dev/null || { echo "This needs Quarto on the PATH: https://quarto.org/docs/get-started/ \
	or 'micromamba install -c conda-forge quarto'." >&2; exit 1; }

bench: setup  ## speed against a plain Transformers loop; pass options as ARGS="--data demo"
	.venv/bin/python -m benchmarks.speed $(ARGS)

gpu-check: setup  ## each method on a GPU against its CPU result, a kill and resume, and speed
	.venv/bin/python -m benchmarks.gpu_check $(ARGS)
