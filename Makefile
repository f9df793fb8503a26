PYTHON ?= python3
VENV ?= .venv
# `make test TORCH=torch==2.7.1` picks a release of torch.
TORCH ?= torch
BIN := $(VENV)/bin

.PHONY: run test lint peers

run: $(VENV)/.installed
	$(BIN)/python -m gmnn_scale fit --config configs/demo.yaml

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile --ignore tests/distributed
	$(BIN)/python -m pytest tests/distributed  # alone: ranks crawl on a busy machine

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install '$(TORCH)' -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -e '.[dev]'
	touch $@

# For benchmarks/peers. DGL 2.1 needs an older torch, and Python 3.11 or 3.12. PyG's compiled
# samplers come from conda-forge: `make peers CONDA=conda` works too.
CONDA ?= micromamba
peers:
	$(PYTHON) -m venv .peers/dgl
	.peers/dgl/bin/pip install --no-deps dgl==2.1.0
	.peers/dgl/bin/pip install torch==2.2.1 'numpy<2' torchdata==0.7.1 'scipy<1.14' \
		'pandas<2.3' networkx requests tqdm psutil pyyaml pydantic
	$(CONDA) create -y -p $(CURDIR)/.peers/pyg --override-channels -c conda-forge python=3.11 \
		'pytorch=2.7.1=cpu*' pyg-lib pytorch_sparse pytorch_scatter pytorch_geometric
