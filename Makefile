# Each target makes the environment that it needs, in .venv.

IS_NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c '$(IS_NEW_ENOUGH)' 2>/dev/null && echo $$python && break; done)

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
DEMO := build/demo
FIRMWARE := build/firmware

# A module that Cython has compiled hides its source, so a change to one must rebuild it.
COMPILED := $(shell grep -rlE --include='*.py' --include='*.pxd' '^c?import cython' src)

.PHONY: demo firmware test sweeps lint bench check-install docs conformance example lock clean
.PHONY: fuzz fuzz-graphs fuzz-files faults test-windows

demo: .venv/base
	$(BIN)/snugnet compile examples/digits/digits.tflite -o $(DEMO)
	$(CC) -O2 -Wall -Wextra -Werror -I$(DEMO) examples/digits/main.c $(DEMO)/*.c -o $(DEMO)/digits
	$(DEMO)/digits < examples/digits/unseen.txt

firmware: .venv/base
	cmake -S examples/firmware -B $(FIRMWARE) -Dsnugnet_DIR="$(CURDIR)/cmake" \
		-DSNUGNET_EXECUTABLE="$(CURDIR)/$(BIN)/snugnet"
	cmake --build $(FIRMWARE) --target run

# Tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile the source.
PYTEST := $(BIN)/python -m compileall -q src && $(BIN)/pytest -q -n auto --dist worksteal

test: .venv/dev
	$(PYTEST) -m "not sweep"

sweeps: .venv/dev
	$(PYTEST) -m sweep

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

MODELS ?= examples/digits
bench: .venv/dev
	$(BIN)/python benchmarks/models.py "$(MODELS)" $(if $(CMSIS_NN),--cmsis-nn "$(CMSIS_NN)")

check-install: .venv/base
	PYTHON="$(CURDIR)/$(BIN)/python" sh tools/check_install.sh

test-windows: .venv/dev
	$(INSTALL) uv
	PATH="$(CURDIR)/$(BIN):$$PATH" PYTHONPATH="$(CURDIR)/tests:$(CURDIR)/tools" \
		$(BIN)/python tools/check_windows.py

docs: .venv/dev
	$(BIN)/python tools/operator_table.py
	$(BIN)/python tools/public_surface.py

conformance: .venv/dev
	$(BIN)/python tools/onnx_conformance.py

SECONDS ?= 60
SEED ?= 0
FUZZ = PYTHONPATH=tests:tools $(BIN)/python -m fuzz.$(1) --seconds $(SECONDS) --first-seed $(SEED)

fuzz: fuzz-graphs fuzz-files

fuzz-graphs: .venv/dev
	$(call FUZZ,differential)

fuzz-files: .venv/dev
	$(call FUZZ,damage)

faults: .venv/dev
	$(BIN)/python tools/plant_faults.py

example: .venv/dev
	$(INSTALL) scikit-learn
	$(BIN)/python tools/train_digits.py

lock: .venv/base
	$(INSTALL) uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra sim --extra gpu --group dev pyproject.toml -o requirements-dev.txt

clean:
	rm -rf .venv build
	find src -name '*.so' -delete

.venv/pyvenv.cfg:
	@test -n "$(PYTHON)" || { echo "snugnet needs Python 3.11 or later: make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/base: .venv/pyvenv.cfg pyproject.toml $(COMPILED)
	@echo "Installing snugnet in .venv. Building its planner takes a minute or two."
	$(INSTALL) --constraint requirements-dev.txt --editable .
	@touch $@

.venv/dev: requirements-dev.txt | .venv/base
	$(INSTALL) --requirement requirements-dev.txt
	@touch $@
