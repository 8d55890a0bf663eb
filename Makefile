PYTHON ?= python3
BIN := .venv/bin
DURABLE := tests/vendors/requirements/durable
# Some tests wait on a timer, so one worker more than two cores pays. Each costs about 20 s of CPU to warm up.
WORKERS ?= 3
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

# Tests start the command about a hundred times, and without bytecode each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

# uv installs several times faster, and pip is always there.
ifeq ($(shell command -v uv),)
INSTALL := $(BIN)/pip install --quiet
else
INSTALL := uv pip install --quiet --compile-bytecode --python $(BIN)/python
endif

.PHONY: demo lint test test-postgres test-openai soak test-long test-clients test-open-webui test-vendors test-llama-cpp test-tracing test-faults benchmark

demo: .venv/has-product
	$(BIN)/longtask-proxy demo

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: .venv/has-test
	$(PYTEST)

# The in-process tests that lean most on the store, once more on PostgreSQL. `test-long` runs the others there.
ON_POSTGRES := tests/hooks/test_delivery.py tests/sdk/test_paging.py tests/web/test_filters.py tests/web/test_limits.py \
	$(patsubst %,tests/runtime/test_%.py,conversations moving_turns pauses readers recognition steering stop unattended)
test-postgres: .venv/has-test
	$(PYTEST) --store postgres $(ON_POSTGRES)

# The quick part of the client matrix: OpenAI's SDKs for Python and Node, and the Python frameworks. Needs npm.
test-openai: .venv/has-test
	tests/clients/run --quick --numprocesses $(WORKERS)

# Everything that takes long. A part that fails does not keep the others from running.
soak:
	$(MAKE) --keep-going test-long test-clients test-open-webui test-vendors test-llama-cpp test-tracing test-faults

test-long: .venv/has-test
	$(PYTEST) --numprocesses 2 -m soak --ignore tests/vendors --ignore tests/tracing
	$(PYTEST) --hypothesis-profile seeded tests/protocol tests/store/test_packing.py
	$(PYTEST) --store postgres --ignore tests/playground $(addprefix --ignore ,$(ON_POSTGRES))

# Real client libraries, in environments of their own. Needs npm.
test-clients:
	tests/clients/run

# Open WebUI in a browser. Needs uv and Chromium.
test-open-webui: .venv/has-test
	tests/clients/open_webui/run

# The vendors' own agent servers, in an environment of their own. Needs uv.
test-vendors:
	tests/vendors/run

# llama.cpp's server as the agent, with a model that the tests write. Needs micromamba.
test-llama-cpp: .venv/has-test .venv/llama-cpp
	$(INSTALL) 'gguf>=0.19'
	LLAMA_SERVER=$(CURDIR)/.venv/llama-cpp/bin/llama-server $(BIN)/pytest -m soak tests/vendors/test_llama_cpp.py

.venv/llama-cpp: | $(BIN)/pip
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge 'llama.cpp >=9222 cpu*'

# Spans sent to MLflow's own server, which has an environment of its own. Needs uv.
test-tracing: .venv/has-test
	uv venv --quiet --allow-existing --python $(PYTHON) .venv/mlflow
	uv pip install --quiet --python .venv/mlflow 'mlflow>=3.19,<4'
	MLFLOW=$(CURDIR)/.venv/mlflow/bin/mlflow $(BIN)/pytest -m soak tests/tracing

test-faults: .venv/has-test
	$(BIN)/python -m tests.faults.run

benchmark: .venv/has-test
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.failover
	$(BIN)/python -m benchmarks.lists
	$(BIN)/python -m benchmarks.conversations
	$(BIN)/python -m benchmarks.fleet

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/has-lint: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[lint]'
	touch $@

# With the one vendor's server that installs in seconds.
.venv/has-test: pyproject.toml $(DURABLE).txt $(DURABLE)-no-deps.txt | $(BIN)/pip
	$(INSTALL) --editable '.[test]' --requirement $(DURABLE).txt
	$(INSTALL) --no-deps --requirement $(DURABLE)-no-deps.txt
	touch $@
