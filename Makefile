PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint bench reproduce gpu clean

run: .venv/.installed
	$(BIN)/python -m gnnrun $(ARGS)

# Two processes share the cores, so their idle threads must sleep, not spin.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/python -m pytest -n 2 --dist worksteal

test: .venv/.installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: .venv/.installed-dev
	$(PYTEST) -m slow $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed-bench
	$(BIN)/python -m scripts.benchmark $(ARGS)

reproduce: .venv/.installed
	$(BIN)/python -m scripts.reproduce $(ARGS)

# Checks the GPU path against the host's, then times it beside PyG.
gpu: .venv/.installed-dev
	$(BIN)/python -m gnnrun device=cuda trainer.epochs=5 wandb.mode=disabled
	GNNRUN_TEST_GPU=1 $(BIN)/python -m pytest tests/gpu -k "not compiles"
	$(BIN)/python -m scripts.benchmark --device cuda $(ARGS)

clean:
	find gnnrun scripts tests -name __pycache__ -prune -exec rm -r {} +

$(BIN)/python:
	@$(PYTHON) -c 'import sys; v = sys.version_info[:2]; sys.exit(None if v >= (3, 15) \
	else "gnnrun needs Python 3.15 or later, not %d.%d. Try: make PYTHON=python3.15" % v)'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml hatch_build.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	@touch $@

.venv/.installed-%: pyproject.toml hatch_build.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	@touch $@ .venv/.installed
