PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
LOWEST_VENV ?= .venv/lowest
LOWEST_TESTS ?= tests
BACKENDS := $(CURDIR)/.venv/backends

.PHONY: demo test test-quick test-backends test-lowest lint docs install

demo: install
	$(BIN)/stcli train -m STMeta_v1 -d demo_metro
	$(BIN)/stcli train -m HM -d demo_metro
	$(BIN)/stcli compare -d demo_metro

test: install
	$(BIN)/pytest -q --numprocesses 2 --dist loadgroup

test-quick: install
	$(BIN)/pytest -q --numprocesses 2 --dist loadgroup -m "not slow"

# The extras jax, torch and pretrained go beside the environment, so that `make test` still runs without them. They take
# 6 GB. The tests reach no model hub, so the weights that they read are downloaded first.
test-backends: install
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target "$(BACKENDS)" --constraint constraints.txt \
		jax torch chronos-forecasting
	$(BIN)/hf download --quiet amazon/chronos-bolt-tiny config.json model.safetensors
	PYTHONPATH="$(BACKENDS)" PYTHONDONTWRITEBYTECODE= \
		$(BIN)/pytest -q --numprocesses 2 --dist loadgroup tests/models/neural/test_other_backends.py tests/models/pretrained

# hmmlearn publishes no wheel for Python 3.14, so it alone is built from source.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST_VENV)
	$(LOWEST_VENV)/bin/python -m pip install --quiet uv
	$(LOWEST_VENV)/bin/uv pip install --quiet --python $(LOWEST_VENV) --resolution lowest-direct \
		--only-binary :all: --no-binary hmmlearn --editable '.[cluster,tune]'
	$(LOWEST_VENV)/bin/uv pip install --quiet --python $(LOWEST_VENV) hypothesis openpyxl pytest
	STCLI_TEST_LOWEST=1 $(LOWEST_VENV)/bin/pytest -q $(LOWEST_TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/make_reference.py

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
