# Every target makes .venv itself. It needs only Python 3.11 or later: make test PYTHON=python3.13
PYTHON ?= python3
WORKERS ?= 4
BIN := .venv/bin
PIP := $(BIN)/pip install -qq --no-compile --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test lint reference bench soak wheel release clean

demo: .venv/.product
	@$(BIN)/gpu-autoscale demo

# Each worker has a control plane of its own. The tests mostly wait, so there are more workers than cores.
test: .venv/.tools
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

lint: .venv/.tools
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/.tools
	$(BIN)/python -m tests.interface.reference

# Runs them all, and fails if any does.
bench: .venv/.tools
	@status=0; for each in benchmarks/[!_]*.py; do \
		echo "== $$each"; PYTHONPATH=. $(BIN)/python $$each || status=1; \
	done; exit $$status

soak: .venv/.tools
	SOAK_HISTORIES=10000 $(BIN)/pytest --numprocesses auto tests/properties

# Builds dist/*.whl, and tries it in a clean environment outside the checkout.
wheel: .venv/.tools
	rm -rf dist
	$(BIN)/python -m build --outdir dist . > /dev/null
	$(BIN)/python -m tests.installed dist/*.whl

# make release REGISTRY=registry.example.com/platform [FLAGS="--builder buildah"]. It pushes three images.
release: wheel
	@test -n "$(REGISTRY)" || { echo "Set REGISTRY, such as REGISTRY=registry.example.com/platform."; exit 2; }
	$(PIP) cyclonedx-bom
	$(BIN)/python -m release $(REGISTRY) $(FLAGS)

clean:
	rm -rf .venv dist .*_cache .hypothesis

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: set PYTHON." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	@touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.product
