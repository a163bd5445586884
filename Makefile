PYTHON ?= python3
VENV ?= .venv
PIP = $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test test-oldest lint docs nvidia jetson-wheels

demo: $(VENV)/.base
	$(VENV)/bin/edge-herd demo

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses 2 --dist worksteal

# As on JetPack 6, and with the base install alone.
test-oldest:
	python3.10 -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet 'numpy<2' --editable '.[test]'
	OMP_NUM_THREADS=1 .venv-oldest/bin/pytest --numprocesses 2 --dist worksteal tests/edge tests/test_stored.py

# JetPack 6 has Python 3.10, NumPy 1 and glibc 2.35; JetPack 7 has 3.12 and 2.39.
RESOLVE = $(VENV)/bin/uv pip compile pyproject.toml --quiet --system-certs --only-binary :all:
jetson-wheels: $(VENV)/.dev
	echo 'numpy<2' | $(RESOLVE) -c - --extra cuda12 --python-version 3.10 --python-platform aarch64-manylinux_2_35 >/dev/null
	$(RESOLVE) --extra cuda13 --python-version 3.12 --python-platform aarch64-manylinux_2_39 >/dev/null

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/.base
	$(VENV)/bin/python docs/generate.py

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(VENV)/bin/python
	$(PIP) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/bin/python
	$(PIP) torch==2.13.0 --editable '.[dev]'
	touch $@ $(VENV)/.base

# NVIDIA's packages that work without a GPU (x86-64 Linux). The versions clash, so each has a folder.
NVIDIA_rtx = tensorrt-rtx-cu13-libs==1.7.1.116 tensorrt-rtx-cu13-bindings==1.7.1.116
NVIDIA_lean-10.16 = tensorrt-lean-cu13-libs==10.16.1.11 tensorrt-lean-cu13-bindings==10.16.1.11
NVIDIA_lean-11 = tensorrt-lean-cu13-libs==11.4.0.106 tensorrt-lean-cu13-bindings==11.4.0.106
NVIDIA_full-10.3 = tensorrt-cu12-bindings==10.3.0
NVIDIA_full-10.16 = tensorrt-cu13-bindings==10.16.1.11
NVIDIA_full-11 = tensorrt-cu13-bindings==11.4.0.106
NVIDIA_cuda-12 = cuda-bindings==12.9.10 nvidia-cuda-nvrtc-cu12==12.6.85 cuda-pathfinder
NVIDIA_cuda-13 = cuda-bindings==13.5.1 nvidia-cuda-nvrtc==13.5.79 cuda-pathfinder

nvidia: $(addprefix build/nvidia/,rtx lean-10.16 lean-11 full-10.3 full-10.16 full-11 cuda-12 cuda-13)

build/nvidia/%: | $(VENV)/bin/python
	rm -rf $@.partial
	$(PIP) --no-deps --only-binary=:all: --target $@.partial $(NVIDIA_$*)
	mv $@.partial $@
