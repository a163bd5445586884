"""What NVIDIA's own packages can prove without a GPU."""

import re
import subprocess
import sys

import pytest

from tests.edge.detect.gpu.conftest import compile_library, environment, nvidia_packages


def probe(settings, *arguments):
    process = subprocess.run(
        [sys.executable, "-m", "tests.edge.detect.gpu.probes", *arguments],
        env=settings,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("release", ["10.3", "10.16", "11"])
def test_every_tensorrt_name_is_in_the_real_bindings(standin_gpu, tmp_path, release):
    """The bindings import once something defines the few symbols that they link to."""
    packages = nvidia_packages(f"full-{release}")
    symbols = subprocess.check_output(["nm", "-Du", *packages.glob("tensorrt_bindings/*.so")], text=True)
    source = "".join(
        f"void {name}() {{}}\n" for name in re.findall(r"(?i)\w*(?:infer|onnx|plugin)\w*", symbols)
    )
    (tmp_path / "empty.c").write_text(source)
    for library in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        compile_library(tmp_path / f"lib{library}.so.{release[:2]}", "-x", "c", tmp_path / "empty.c")
    settings = standin_gpu(tensorrt=packages)
    settings["LD_LIBRARY_PATH"] += f":{tmp_path}"
    probe(settings, "tensorrt_names", "tensorrt_bindings")


@pytest.mark.parametrize(
    ("cuda", "architectures"), [("cuda-12", ["sm_87"]), ("cuda-13", ["sm_87", "sm_110"])]
)
def test_cuda_names_exist_and_the_kernels_compile(cuda, architectures):
    packages = nvidia_packages(cuda)
    probe(environment([packages], packages.glob("nvidia/*/lib")), "cuda_names_and_kernels", *architectures)


@pytest.mark.parametrize("release", ["10.16", "11"])
def test_the_real_registry_creates_the_plugin(standin_gpu, release):
    probe(standin_gpu(tensorrt=nvidia_packages(f"lean-{release}")), "registry", "tensorrt_lean_bindings")


def test_tensorrt_rtx_builds_both_networks(tmp_path, farm_data, built_once):
    settings = environment([nvidia_packages("rtx")])
    pytest.importorskip("torch")
    from edge.capture.photos import read_photo
    from edge.detect.models.card import ModelCard
    from export.folder import model_folder
    from export.int8.drift import cancel_drift
    from export.int8.quantise import Calibration
    from tests.export.networks import network_and_graph

    _, graph = network_and_graph("yolov5n-ema", built_once)
    calibration = Calibration(graph, [read_photo(farm_data / "images/train/0x.png")])
    with model_folder(
        tmp_path / "ema", ModelCard(network="yolov5n-ema", classes=("cattle", "head", "leg"))
    ) as folder:
        folder.add_float_graphs(graph)
        folder.add_int8_graphs(
            cancel_drift(calibration.for_tensorrt(calibration.layer_names[3:5]), 0.1), calibration.for_cpu()
        )
    out = probe(settings, "rtx_builds", tmp_path, "herd", tmp_path / "ema")
    for network in ("ccs-yolov8n", "yolov5n-ema"):
        assert all(
            f"{network} {form}" in out for form in ("fp16 1x640x384", "int8 1x640x384", "int8 4x640x640")
        )
    assert "Plugin not found" in out


def test_tensorrt_rtx_builds_expert(tmp_path, real_backbone):
    assert "expert fp16 1x896x504" in probe(
        environment([nvidia_packages("rtx")]), "rtx_builds", tmp_path, "expert"
    )
