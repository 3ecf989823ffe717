PYTHON ?= python3
PYTEST_FLAGS ?=
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run test lint release

run: $(INSTALLED)
	mkdir -p build
	$(BIN)/hvx emit r0sub0 -o build/libr0sub0_skel.so
	$(BIN)/hvx verify r0sub0

test: $(INSTALLED)
	$(BIN)/python -m pytest -n 2 --dist worksteal $(PYTEST_FLAGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python tools/check_types.py
	$(BIN)/python tools/check_layers.py

release: $(INSTALLED)
	$(BIN)/python tools/check_release.py

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
