import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.conftest import ROOT

STANDIN = Path(__file__).parent / "standin"
CUDA = "cuda-12" if sys.version_info < (3, 12) else "cuda-13"  # as on JetPack 6 and 7


def nvidia_packages(name):
    if not (path := ROOT / "build/nvidia" / sysconfig.get_python_version() / name).is_dir():
        pytest.skip(f"needs `make nvidia`, and the Python for which it installs {name}")
    return path


def compile_library(target, *arguments):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    subprocess.run(
        ["g++", "-shared", "-fPIC", f"-Wl,-soname,{target.name}", *arguments, "-o", target], check=True
    )


def environment(modules, libraries=()):
    return os.environ | {
        "PYTHONPATH": ":".join(map(str, [*modules, ROOT])),
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
    }


@pytest.fixture(scope="session")
def standin_gpu(built_once):
    """Gives the environment of a process that has NVIDIA's CUDA bindings and NVRTC, on a stand-in driver."""

    def build(folder):
        options = "-O2", "-std=c++17", "-DKERNEL=5", f"-I{ROOT}/edge/detect/gpu"
        compile_library(folder / "libcuda.so.1", *options, STANDIN / "libcuda.cpp")
        (folder / "kernels").mkdir()

    folder = built_once("driver", build)

    def with_bindings(cuda=CUDA, tensorrt=STANDIN):
        packages = nvidia_packages(cuda)
        settings = environment([tensorrt, packages], [folder, *packages.glob("nvidia/*/lib")])
        return settings | {"STANDIN_KERNELS": str(folder / "kernels")}

    return with_bindings
