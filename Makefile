PYTHON ?= python3
BIN := .venv/bin
# The newest Python for which every dependency has a wheel: a version, which uv finds or downloads, or a path.
NEWEST_PYTHON ?= 3.14

# The engine's own tests, without the integrations, the outside references, and the slow or PostgreSQL runs.
CORE_TESTS := -n auto tests/assembly tests/authoring tests/cel tests/engine tests/policy tests/replay \
	$(addprefix tests/agent/test_,attachments.py run_agent.py streaming.py) \
	tests/proxy/test_configuration.py tests/test_api.py \
	$(addprefix tests/fleet/test_,blocks.py chain.py erasure.py watch.py) \
	--ignore tests/assembly/test_hybrid.py --ignore tests/cel/test_oracle.py \
	--ignore-glob '*/test_fuzz.py' --ignore-glob '*/test_faults.py' --ignore-glob '*/test_mutants.py' \
	-k 'not postgres and not pgbouncer'

.PHONY: demo test test-floors test-newest check bench faults schemas

demo: .venv/.example
	$(BIN)/python -m examples.inventory

test: .venv/.dev
	$(BIN)/pytest

# The core tests with each dependency at its lower bound.
test-floors: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-floors
	$(BIN)/uv pip compile --quiet --python .venv-floors --no-deps --resolution lowest-direct pyproject.toml \
		--output-file .venv-floors/floors.txt
	$(BIN)/uv pip install --quiet --python .venv-floors --constraints .venv-floors/floors.txt --editable . --group core-tests
	.venv-floors/bin/pytest $(CORE_TESTS)

test-newest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv pip install --quiet --python .venv-newest --editable . --group core-tests
	.venv-newest/bin/pytest $(CORE_TESTS)

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers pin their own dependencies, so they get an environment apart from the tests'.
bench: .venv-bench/.peers
	.venv-bench/bin/python -m benchmarks

faults: .venv/.dev
	$(BIN)/python -m tests.engine.faults

schemas: .venv/.dev
	$(BIN)/python -m policyengine.schemas schemas

.venv/.example .venv/.dev: .venv/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

.venv-bench/.peers: pyproject.toml benchmarks/peers.txt
	test -x .venv-bench/bin/python || $(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet --disable-pip-version-check --editable ".[all]" -r benchmarks/peers.txt
	touch $@
