# `make run` and `make test` set up first if they have to. ARGS goes to Snakemake or pytest.
BIN := .venv/bin
READY := .venv/ready
TORCH := $(CURDIR)/.venv/torch
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: run test test-all test-torch lint setup

run: $(READY)
	@$(BIN)/python -m snakemake --cores all $(ARGS)

test: $(READY)
	$(PYTEST) -m "not slow" $(ARGS)

# The tests that `make test` leaves out.
test-all: $(READY)
	$(PYTEST) -m slow $(ARGS)

# PyTorch gets a folder apart, so that the other tests neither need it nor meet it.
test-torch: $(TORCH)/ready
	PYTHONPATH=$(TORCH) $(PYTEST) tests/pytorch $(ARGS)

$(TORCH)/ready: $(READY)
	rm -rf $(TORCH)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --target $(TORCH) torch==2.11.0
	touch $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup:
	scripts/setup

$(READY): pyproject.toml constraints.txt
	scripts/setup
