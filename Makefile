PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check bench faults schemas

demo: .venv/.example
	$(BIN)/python -m examples.inventory

test: .venv/.dev
	$(BIN)/pytest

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
