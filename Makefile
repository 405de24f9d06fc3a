PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint requirements.lock
TORCH := $(shell grep -o '^torch==[0-9.]*' requirements.lock)
NO_CONDA := echo 'Without micromamba, mamba or conda, tests on real servers are skipped.'; true
CONDA := $(or $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name)))),$(NO_CONDA))

.PHONY: install demo test test-all lint lock servers wheels

install: .venv/installed

demo: install
	$(BIN)/clinray demo

test: lint servers
	$(BIN)/pytest -m 'not slow'

test-all: lint servers
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# MinIO, PostgreSQL and Docker Compose, for mlflow/serve.py and the tests on real servers.
servers: install
	test -x .venv/servers/bin/minio || $(CONDA) create --quiet --yes --prefix $(CURDIR)/.venv/servers \
		--override-channels --channel conda-forge minio-server postgresql docker-compose

# All that `pip install --no-index --find-links wheels clinray` needs, for a machine like this one.
wheels: install
	$(BIN)/python -m pip wheel --quiet --constraint requirements.lock --wheel-dir wheels .

# Needs uv. Keeps the versions that still fit; add UPGRADE=--upgrade to move them.
lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock $(UPGRADE)

# PyPI's torch for Linux brings 3 GB of CUDA. Without a GPU, take the CPU build: from pip's own
# sources if they have it, or else from PyTorch's index.
.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Set PYTHON to 3.11 or newer.")'
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		$(PIP) --no-deps '$(TORCH)+cpu' 2>/dev/null || \
		$(PIP) --no-deps '$(TORCH)+cpu' --index-url https://download.pytorch.org/whl/cpu; \
	fi
	$(PIP) --editable '.[dev]'
	touch $@
