# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
NOTEBOOKS := $(wildcard notebooks/[0-9]*.ipynb)

.PHONY: lab test sweeps notebooks book lint intel rusticl arm boards

lab: .venv/notebooks.installed
	@echo 'For the lowpcl command in another terminal, run: . $(BIN)/activate'
	PATH="$$PWD/$(BIN):$$PATH" jupyter lab --allow-root notebooks/00_tour.ipynb

test: .venv/test.installed
	$(BIN)/pytest -n auto --maxprocesses 8
	$(MAKE) notebooks
	$(BIN)/pytest -n 2 --dist loadscope --nbval --nbval-current-env \
		--nbval-sanitize-with notebooks/nbval.cfg $(NOTEBOOKS)

# The tests that are too long for `make test`.
sweeps: .venv/test.installed
	$(BIN)/pytest -n 2 -m sweep tests

# The kernel, layer and model tests on other drivers, which are set up in .targets on first use.
intel rusticl: TESTS = $(addprefix tests/opencl/test_,kernels.py products.py layers.py \
	limited_devices.py) tests/operators tests/models
intel rusticl: .venv/test.installed
	PYTHON=$(BIN)/python scripts/targets/$@.sh -m pytest -n auto --maxprocesses 8 $(TESTS)

# Emulated, so a short selection, and in one process.
arm: TESTS = tests/opencl/test_arm.py
arm: .venv/test.installed
	PYTHON=$(BIN)/python scripts/targets/$@.sh -m pytest $(TESTS)

# The presets of boards against their own builds, under QEMU.
boards: TESTS = tests/core/test_emulated.py
boards: .venv/test.installed
	PYTHON=$(BIN)/python scripts/targets/$@.sh -m pytest -n 2 $(TESTS)

# The executed copies go to build/notebooks.
notebooks: .venv/notebooks.installed
	mkdir -p build/notebooks
	printf '%s\n' $(NOTEBOOKS) | xargs -P 2 -I {} $(BIN)/papermill --no-progress-bar {} build/{}

# The course and the manual as one site, in build/book. A broken link fails.
book: .venv/book.installed
	rm -rf build/book
	$(BIN)/python -m sphinx -q -W -c book -E -d build/doctrees . build/book

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Each extra here includes the notebooks extra.
.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch .venv/notebooks.installed $@
