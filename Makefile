# Each target sets up what it needs: a virtual environment, the dependencies and the compiled kernels.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
KERNELS := $(shell find agent ihomer_lite -name '*_kernel.py')

.PHONY: build demo test lint clean
.NOTPARALLEL:

build: $(VENV)/.kernels

demo: build
	@$(BIN)/ihomer demo

test: build $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(PYTEST_ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build dist *.egg-info
	find agent ihomer_lite -name '*.so' -delete

$(VENV)/.installed: pyproject.toml
	@bash scripts/check-tools.sh $(PYTHON)
	@echo "Installing into $(VENV) and compiling the kernels. This takes a few minutes, once."
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python scripts/requirements.py build | $(PIP) install --editable '.[demo]' --requirement /dev/stdin
	@touch $@ $(VENV)/.kernels

$(VENV)/.kernels: $(VENV)/.installed setup.py $(KERNELS)
	@if [ -n "$$(find $^ -newer $@)" ]; then $(BIN)/python setup.py --quiet build_ext --inplace; fi
	@touch $@

$(VENV)/.dev: $(VENV)/.installed
	@echo "Installing the test tools."
	@$(BIN)/python scripts/requirements.py dev modbus report | $(PIP) install --requirement /dev/stdin
	@touch $@
