PYTHON ?= python3
BIN := .venv/bin
CONTAINER ?= build/container

.PHONY: install demo test lint lock boutiques figures container check-package

install: .venv/compiled

.venv/compiled: .venv/installed $(shell find bids_conn -name '*.py')
	$(BIN)/python -m bids_conn.cli.precompile
	$(BIN)/python -m compileall -q bids_conn
	touch $@

.venv/installed: requirements.lock requirements-dev.lock setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.lock -r requirements-dev.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: install
	$(BIN)/bids-conn-demo demo

# Two workers fill two cores, so more threads would only wait for each other.
test: install
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PATH="$(CURDIR)/$(BIN):$$PATH" pytest -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

boutiques: .venv/installed
	$(BIN)/python -m bids_conn.cli.platforms.boutiques > boutiques/bids-conn.json

# Needs Graphviz.
figures: .venv/installed
	$(BIN)/python docs/figures/draw.py

# The next two work on the last commit. This one needs root, debootstrap and buildah.
container:
	container/build.sh $(CONTAINER)
	container/check.sh $(CONTAINER)

# Needs the newest Python of setup.cfg on the path, or else micromamba.
check-package: install
	container/check_package.sh

# Needs uv. requirements.lock is what the container installs; the other adds tests and peers.
lock:
	uv pip compile --quiet --no-header --no-annotate --python-version 3.11 --extra cluster \
		setup.cfg -o requirements.lock
	uv pip compile --quiet --no-header --no-annotate --python-version 3.11 --all-extras \
		--constraint requirements.lock setup.cfg -o requirements-dev.lock
	grep -vxFf requirements.lock requirements-dev.lock > requirements-dev.tmp
	mv requirements-dev.tmp requirements-dev.lock
