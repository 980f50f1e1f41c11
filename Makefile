PYTHON ?= python3
BIN := .venv/bin
FOLDERS := api cli config delivery operations router sandbox schema store telemetry

.PHONY: install demo test lint format bench drill scale chaos lookups features targets pins schemas clean

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Postbell needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet --disable-pip-version-check uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements.txt -e .
	@touch $@

demo: install
	$(BIN)/postbell demo $(ARGS)

# The tests start hundreds of processes, which must not each compile the source.
test: install
	@$(BIN)/python -m compileall -q $(FOLDERS)
	$(BIN)/pytest --numprocesses 3 --dist loadfile

# mypy and the import rules need the installed shape, postbell/<folder>, so it is made of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p build/typing/postbell && touch build/typing/postbell/__init__.py
	@for folder in $(FOLDERS); do ln -sfn ../../../$$folder build/typing/postbell/$$folder; done
	$(BIN)/mypy
	PYTHONPATH=build/typing $(BIN)/lint-imports --no-cache

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: install
	$(BIN)/python -m bench.pipeline $(ARGS)

drill: install
	$(BIN)/python -m bench.drills $(ARGS)

scale: install
	$(BIN)/python -m bench.scale $(ARGS)

chaos: install
	$(BIN)/python -m bench.chaos $(ARGS)

lookups: install
	$(BIN)/python -m bench.lookups $(ARGS)

features: install
	$(BIN)/python -m bench.features $(ARGS)

targets: install
	$(BIN)/python -m bench.targets $(ARGS)

pins:
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements.txt

schemas: install
	@mkdir -p docs/schemas
	for name in event envelope config openapi; do $(BIN)/postbell schema $$name > docs/schemas/$$name.json; done

clean:
	rm -rf .venv build dist *.egg-info
