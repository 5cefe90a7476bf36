# Each target does its own set-up. `make demo ARGS="--port 9000"` and `make test ARGS="-k page"` pass arguments on.
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
# Compiling every module of every package would take longer than the install. Python compiles and keeps those it imports.
unexport PYTHONDONTWRITEBYTECODE
PIP := -m pip install --quiet --disable-pip-version-check --no-compile
INSTALL := $(BIN)/python $(PIP) --constraint constraints.txt
# Tests in a browser mostly wait, so even two cores have work for four processes. NumPy reads its threads before conftest.py runs.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist worksteal --durations 20

.PHONY: demo notebook test test-all faults notebook-load benchmark environments hard reference lint system-packages

demo: .venv/.base $(if $(filter backflip,$(ARGS)),.venv/.mujoco)
	@$(BIN)/rlhp demo $(ARGS)

# Jupyter saves outputs into a notebook, so it gets copies, which git ignores. Delete one to start it afresh.
notebook: .venv/.notebook
	@mkdir -p tutorials
	@for file in notebooks/*.ipynb; do test -e "tutorials/$${file##*/}" || cp "$$file" tutorials; done
	@PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab tutorials/01_teach_a_pendulum.ipynb \
		--LabApp.default_url=/lab/tree/01_teach_a_pendulum.ipynb $(if $(filter 0,$(shell id -u)),--allow-root) $(ARGS)

test: .venv/.dev system-packages
	$(PYTEST) -m "not slow" $(ARGS)

test-all: .venv/.dev system-packages
	$(PYTEST) $(ARGS)

faults: .venv/.dev system-packages
	RLHP_KILLS=200 $(BIN)/pytest tests/runs/test_kills.py --capture no

notebook-load: .venv/.dev system-packages
	RLHP_NOTEBOOK_PAIRS=200 $(BIN)/pytest tests/app/test_jupyterlab.py -k busy_machine --capture no

benchmark: .venv/.dev
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh benchmarks/run.sh "$(NAME)"

# The suites need an older MuJoCo than the tests, so they get an environment of their own.
environments: benchmarks/.suites/.ready system-packages
	benchmarks/.suites/bin/python benchmarks/environments.py $(ARGS)

hard: benchmarks/.suites/.ready system-packages
	benchmarks/.suites/bin/python benchmarks/hard.py $(ARGS)

reference: .venv/.dev
	$(BIN)/python scripts/reference.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

system-packages:
	@sh scripts/system-packages.sh

.venv/.base: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "rlhp needs Python 3.11 or newer. Name one with: make PYTHON=/path/to/python"; exit 2; }
	@echo "Setting up .venv. The first time takes a few minutes."
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/.mujoco: .venv/.base
	$(INSTALL) --editable '.[mujoco]'
	@touch $@

.venv/.notebook: .venv/.base
	$(INSTALL) --editable '.[notebook]'
	@touch $@

.venv/.dev: .venv/.base
	$(INSTALL) --editable '.[dev]'
	@touch $@

benchmarks/.suites/.ready: pyproject.toml constraints.txt benchmarks/suites.txt
	@test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	@grep -v -e '^mujoco' -e '^dm-control' constraints.txt > $(@D)/constraints.txt
	$(@D)/bin/python $(PIP) --constraint $(@D)/constraints.txt --requirement benchmarks/suites.txt --editable .
	@touch $@
