RELEASE := $(shell cat .python-version)
JETPACK_RELEASE = 3.10
VENV ?= .venv
JETPACK_VENV = .venv-jetpack
# Named after the release, so that a new one makes a new environment.
MADE = $(VENV)/.python-$(RELEASE)
JETPACK_MADE = $(JETPACK_VENV)/.python-$(JETPACK_RELEASE)
INSTALL = -m pip install --quiet --disable-pip-version-check
# uv installs torch and NVIDIA's libraries, several gigabytes, far quicker than pip.
UV = $(VENV)/bin/uv
UV_INSTALL = $(UV) pip install --quiet --system-certs
PYTEST = -m pytest --numprocesses 2 --dist worksteal

.PHONY: demo install test test-jetpack lint docs nvidia jetson-wheels

demo: $(VENV)/.base
	$(VENV)/bin/edge-herd demo

install: $(VENV)/.base

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(VENV)/bin/python $(PYTEST)

# As on JetPack 6. tests/conftest.py leaves out what needs torch.
test-jetpack: $(JETPACK_VENV)/.test
	OMP_NUM_THREADS=1 $(JETPACK_VENV)/bin/python $(PYTEST) -m 'not slow'

# JetPack 6 has Python 3.10, NumPy 1 and glibc 2.35; JetPack 7 has 3.12 and 2.39.
RESOLVE = $(UV) pip compile pyproject.toml --quiet --system-certs --only-binary :all:
jetson-wheels: $(VENV)/.dev
	$(RESOLVE) --extra cuda12 --extra export --python-version 3.10 --python-platform aarch64-manylinux_2_35 >/dev/null
	$(RESOLVE) --extra cuda13 --extra export --python-version 3.12 --python-platform aarch64-manylinux_2_39 >/dev/null

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

docs: $(VENV)/.base
	$(VENV)/bin/python docs/generate.py

# $(call environment,FOLDER,RELEASE,PYTHON) makes it, and moves aside one that has another Python.
define environment
	@set -e; if ! $(1)/bin/python --version 2>&1 | grep -q '^Python $(2)\.'; then \
		python=$(or $(3),$$(scripts/find-python $(2))); \
		if [ -e $(1) ]; then mv --verbose --no-target-directory --backup=numbered $(1) $(1)-old; fi; \
		"$$python" -m venv $(1); \
	fi
	@touch $@
endef

$(MADE):
	$(call environment,$(VENV),$(RELEASE),$(PYTHON))

$(JETPACK_MADE):
	$(call environment,$(JETPACK_VENV),$(JETPACK_RELEASE))

$(VENV)/.base: pyproject.toml $(MADE)
	$(VENV)/bin/python $(INSTALL) --editable .
	touch $@

$(VENV)/.uv: $(MADE)
	$(VENV)/bin/python $(INSTALL) uv
	touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.uv
	$(UV_INSTALL) --python $(VENV)/bin/python --editable '.[dev]'
	touch $@ $(VENV)/.base

$(JETPACK_VENV)/.test: pyproject.toml $(JETPACK_MADE) | $(VENV)/.uv
	$(UV_INSTALL) --python $(JETPACK_VENV)/bin/python --editable '.[export,test]'
	touch $@

# NVIDIA's packages that work without a GPU (x86-64 Linux). The versions clash, so each has a folder.
NVIDIA_rtx = tensorrt-rtx-cu13-libs==1.7.1.116 tensorrt-rtx-cu13-bindings==1.7.1.116
NVIDIA_lean-10.16 = tensorrt-lean-cu13-libs==10.16.1.11 tensorrt-lean-cu13-bindings==10.16.1.11
NVIDIA_lean-11 = tensorrt-lean-cu13-libs==11.4.0.106 tensorrt-lean-cu13-bindings==11.4.0.106
NVIDIA_full-10.3 = tensorrt-cu12-bindings==10.3.0
NVIDIA_full-10.16 = tensorrt-cu13-bindings==10.16.1.11
NVIDIA_full-11 = tensorrt-cu13-bindings==11.4.0.106
NVIDIA_cuda-12 = cuda-bindings==12.9.10 nvidia-cuda-nvrtc-cu12==12.6.85 cuda-pathfinder
NVIDIA_cuda-13 = cuda-bindings==13.5.1 nvidia-cuda-nvrtc==13.5.79 cuda-pathfinder

# TensorRT 10 has bindings only for the older Python. The tests of each Python use the packages in its folder.
nvidia: $(addprefix build/nvidia/$(RELEASE)/,rtx lean-11 full-11 cuda-13) \
	$(addprefix build/nvidia/$(JETPACK_RELEASE)/,lean-10.16 full-10.3 full-10.16 cuda-12)

build/nvidia/%: | $(VENV)/.uv
	rm -rf $@.partial
	$(UV_INSTALL) --python $(VENV)/bin/python --no-deps --only-binary :all: --python-version $(*D) \
		--target $@.partial $(NVIDIA_$(*F))
	mv $@.partial $@
