# Each target sets up .venv by itself, and again only when the requirements change.
# ARGS goes to the target's command: make book ARGS="--profile paper"
# TORCH_INDEX is the address of another build of torch, such as the one without CUDA: see book/running.md.
PYTHON ?= python3
BOOK ?= _build/html
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PIP := $(BIN)/python -m pip install --disable-pip-version-check --no-compile
INSTALL := $(PIP) -r requirements.txt
# On every core, where pip would take one. Some packages ship files that are not meant to compile.
COMPILE := $(BIN)/python -m compileall -qq -j0 .venv/lib >/dev/null 2>&1 || true
# Two workers of one thread each: most tests are too small to gain from a second thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2

.PHONY: book pdf test test-slow check-book bench bench-survey bench-attribution calibrate proofs pins

book: .venv/.book
	@$(BIN)/lesutil book $(ARGS)

# Prints the book with Chromium, which must be on the PATH.
pdf: .venv/.all book
	@$(BIN)/lesutil pdf

test: .venv/.all
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(PYTEST) $(ARGS)

# The second line runs the library's own tests as on a machine that has a GPU.
test-slow: .venv/.all
	$(PYTEST) -m slow $(ARGS)
	LESUTIL_PRETEND_GPU=1 $(PYTEST) $(addprefix tests/,algorithms bank estimators inputs results training models theory/test_certify.py) $(ARGS)

# Prints and opens the book that `make book` built in Chromium, which must be on the PATH.
check-book: .venv/.all
	$(BIN)/lesutil pdf --out "$(BOOK)/.."
	LESUTIL_BOOK="$(BOOK)" $(BIN)/pytest -m browser tests/browser $(ARGS)

bench: .venv/.all .venv/pydvl $(if $(ARGS),,bench-survey bench-attribution)
	$(BIN)/python -m benchmarks $(ARGS)

# About 16 minutes on two idle cores.
bench-survey: .venv/.all
	$(BIN)/python -m benchmarks.survey $(ARGS)

# About an hour on one core. Needs Debian's dataset-fashion-mnist and fortunes: see benchmarks/attribution/problems.py.
bench-attribution: .venv/.all
	$(BIN)/python -m benchmarks.attribution $(ARGS)

# About an hour and a half on two cores. ARGS may name studies, or ask for a --share of the trials.
calibrate: .venv/.all
	$(BIN)/python -m benchmarks.calibration $(ARGS)

# Needs Coq. It rewrites the record of the last check if the proofs have changed.
proofs: .venv/.book
	$(BIN)/python -m lesutil.theory.coq

pins:
	PYTHON=$(PYTHON) .ci/renew-pins

# pyDVL needs NumPy 1, so it lives apart, and only its own benchmark imports from there.
.venv/pydvl: | $(BIN)/pip
	$(PIP) --target $@ pydvl==0.10.0 dask distributed "zarr>=3,<4"

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11, 5) <= sys.version_info < (3, 15) else "The pinned packages need Python 3.11.5 to 3.14: set PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.torch: requirements.txt | $(BIN)/pip
ifneq ($(TORCH_INDEX),)
	grep '^torch' requirements.txt >.venv/torch.txt
	$(PIP) --no-deps --index-url "$(TORCH_INDEX)" -r .venv/torch.txt
endif
	@touch $@

.venv/.book: pyproject.toml .venv/.torch
	$(INSTALL)
	$(COMPILE)
	@touch $@

.venv/.all: pyproject.toml .venv/.torch
	$(INSTALL) -e ".[sweep,bench,test]"
	$(COMPILE)
	@touch $@ .venv/.book
