PYTHON ?= python3
PEERS_PYTHON ?= python3.12
BIN := .venv/bin

.PHONY: help demo test lint bench servers stack

help:
	@echo "make demo     a simulated city on a live map; needs only Python"
	@echo "make test     all tests; a test is skipped if its server is not installed"
	@echo "make lint     formatting, lint, types and import layers; also needs Node.js"
	@echo "make bench    benchmark Hubbub against comparable libraries"
	@echo "make servers  install Mosquitto, Redis and Kafka"
	@echo "make stack    run them, with Hubbub and a simulated fleet"
	@echo 'Pass options with ARGS, as in: make demo ARGS="--phones 500"'

demo: .venv/has-hubbub
	$(BIN)/hubbub demo $(ARGS)

test: .venv/has-dev
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile $(ARGS)

lint: .venv/has-dev node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

bench: .venv/has-bench .venv-peers/has-peers servers
	$(BIN)/python -m benchmarks $(ARGS)

servers: .venv/has-hubbub
	deploy/install.sh
	$(BIN)/python -c "from deploy.servers import Kafka; Kafka.download_jars()"

stack: servers
	$(BIN)/python -m deploy.stack $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-hubbub: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/has-dev .venv/has-bench: .venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@ .venv/has-hubbub

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund

# PYENV_VERSION overrides .python-version, under which pyenv hides other interpreters.
.venv-peers/has-peers: pyproject.toml | $(BIN)/pip
	PYENV_VERSION=3.12 $(PEERS_PYTHON) -m venv --without-pip .venv-peers
	$(BIN)/pip --python .venv-peers install --quiet --disable-pip-version-check \
		--only-binary :all: --group bench-peers
	@touch $@
