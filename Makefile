PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-build-isolation --constraint constraints.txt
PLUGINS := $(patsubst %/pyproject.toml,%,$(wildcard plugins/*/pyproject.toml))
WITHOUT_TORCH := $(filter-out plugins/torch,$(PLUGINS))
PACKAGES := $(wildcard plugins/*/halo_plugin_*)
EXPORTERS := $(wildcard plugins/*/export)

# Without cached bytecode, each of the tests' many halo processes takes twice as long to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test test-extra test-full lint wheels export gpu-kit

demo: $(VENV)/.halo
	$(BIN)/halo bench sdxl.punet_fp8
	$(BIN)/halo check sdxl.punet_fp8 --device hip --on simulator

QUICK := checks corpus_reports driver released_surface seeded sequential

quick: $(VENV)/.export
	$(MAKE) --no-print-directory lint & $(BIN)/pytest -q $(wildcard $(QUICK:%=tests/*/test_%.py) $(QUICK:%=tests/test_%.py)) && wait $$!

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --dist loadgroup

# What is slow, or needs more than Python: the package index, the hub, torch, Vulkan, Chromium.
test-extra: $(VENV)/.export
	$(BIN)/pytest -q -n auto --dist loadgroup -m "(slow or hub or export or vulkan or releases or browser) and not full"

# What is too slow for CI. Every production-size model is compiled for gfx942, against its goldens.
test-full: $(VENV)/.export
	$(BIN)/pytest -q -n auto --dist loadgroup -m full

lint: $(VENV)/.export
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy halo_core pytest_halo.py $(PACKAGES) benchmarks
	for folder in $(EXPORTERS); do $(BIN)/mypy $$folder || exit; done

DEVICE ?= $(if $(wildcard /dev/kfd),hip,cuda)
KIT ?= dist/gpu-kit-$(DEVICE)
KIT_CASES ?= '*@mini' matmul.smoke attention.smoke conv.smoke

# A first run on a GPU. A case that does not compile does not stop it, and a second call resumes.
gpu-kit: $(VENV)/.halo
	$(BIN)/halo pack $(KIT_CASES) --device $(DEVICE) -o $(KIT) || test -f $(KIT)/run.sh
	@if $(KIT)/run.sh; then \
		$(BIN)/halo collect $(KIT) --markdown $(KIT)/report.md --json $(KIT)/records.jsonl; \
	else \
		echo "Run $(KIT)/run.sh where the card is, bring results/ back, then: halo collect $(KIT)"; \
	fi

wheels: $(VENV)/.venv
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist . $(addprefix ./,$(PLUGINS))

export: $(VENV)/.export
	for folder in $(EXPORTERS); do $(BIN)/python $$folder/main.py || exit; done

$(VENV)/.venv:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "halo needs Python 3.11+")'
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.halo: $(VENV)/.venv constraints.txt pyproject.toml $(addsuffix /pyproject.toml,$(PLUGINS))
	$(INSTALL) hatchling editables
	$(INSTALL) -e . $(addprefix -e ./,$(WITHOUT_TORCH))
	touch $@

$(VENV)/.test: $(VENV)/.halo
	$(INSTALL) --no-compile -e '.[all]' pytest pytest-xdist safetensors dask-jobqueue
	touch $@

# timm would bring PyPI's torchvision, which breaks transformers beside a CPU build of torch.
$(VENV)/.export: $(VENV)/.test
	$(INSTALL) --no-compile -e '.[export]' diffusers transformers ruff mypy import-linter pre-commit
	$(INSTALL) --no-compile --no-deps -e ./plugins/torch timm
	touch $@
