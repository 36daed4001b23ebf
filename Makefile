PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: derive test test-quick test-long test-wheel test-vision lint check docs pictures

derive: $(READY)
	$(BIN)/python -m symdyn.derive
	$(BIN)/python -m compileall -q symdyn

test: $(READY)
	$(PYTEST)

test-quick: $(READY)
	$(PYTEST) @tests/quick.txt

test-long: $(READY)
	$(PYTEST) -m hypothesis --hypothesis-profile long

test-wheel: $(READY)
	$(BIN)/python -m pytest tests/installed_wheel.py

# PyTorch takes gigabytes, so it has an environment of its own.
test-vision:
	$(PYTHON) -m venv .venv-vision
	.venv-vision/bin/python -m pip install --quiet --editable ".[testing,vision]" pytest
	.venv-vision/bin/python -m pytest tests/papers/test_resnet.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check: $(READY)
	$(BIN)/python -m symdyn.derive --check

docs: $(READY)
	$(BIN)/python -m sphinx -W --keep-going --fresh-env --quiet docs build/site

pictures: $(READY)
	$(BIN)/python docs/draw_pictures.py

$(READY): pyproject.toml
	mkdir -p generated
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
