"""A TensorRT without a GPU: an engine is its ONNX graph, run by ONNX Runtime, with our real plugin
called at each of its nodes. It proves our logic, not NVIDIA's.

Every public name here is checked against the real bindings, and our code can use no others.
STANDIN_FAULTS makes it fail in chosen ways, and STANDIN_BUILDS names a file that logs each build.
STANDIN_KERNELS names a folder that keeps what NVRTC has compiled, for the next process.
"""

import ctypes
import enum
import hashlib
import os
import signal
import time
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx

from edge.core.disk.files import write_atomically
from edge.detect.gpu import kernels
from edge.detect.onnx.graphs import replace_nodes
from edge.detect.onnx.rounding import with_fp32_quantisers
from edge.detect.onnx_runtime import cpu_session, session_options

__version__ = os.environ.get("STANDIN_VERSION", "10.3.0")
_driver = ctypes.CDLL("libcuda.so.1")

DataType = enum.Enum("DataType", "FLOAT HALF INT8")
TensorFormat = enum.Enum("TensorFormat", "LINEAR HWC8 CHW32")
DimensionOperation = enum.Enum("DimensionOperation", "SUM")
PluginFieldType = enum.Enum("PluginFieldType", "INT32")
MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", "STRONGLY_TYPED")


def _broken(part):
    return part in os.environ.get("STANDIN_FAULTS", "").split()


def _compile_once(*arguments, compile_kernel=kernels.compile_kernel):
    file = Path(os.environ["STANDIN_KERNELS"], hashlib.sha256(repr(arguments).encode()).hexdigest())
    if not file.exists():
        write_atomically(file, compile_kernel(*arguments))
    return file.read_bytes()


if "STANDIN_KERNELS" in os.environ:
    kernels.compile_kernel = _compile_once


class _Clock:
    """Each run of an engine puts it forward, so that timing a new engine ends after a few runs."""

    skipped_s, real = 0, time.perf_counter

    @classmethod
    def read(cls):
        return cls.real() + cls.skipped_s


class ILogger:
    Severity = enum.Enum("Severity", "INTERNAL_ERROR ERROR WARNING")


class IPluginV3: ...


class IPluginV3OneCore: ...


class IPluginV3OneBuild: ...


class IPluginV3OneRuntime: ...


class IPluginCreatorV3One: ...


class PluginFieldCollection(list): ...


class DimsExprs(list): ...


class PluginField:
    __slots__ = ("data", "name", "type")

    def __init__(self, name, data, type):
        self.name, self.data, self.type = name, data, type


class PluginTensorDesc:
    __slots__ = ("dims", "format", "type")

    def __init__(self, dims, type, format):
        self.dims, self.type, self.format = dims, type, format


class DynamicPluginTensorDesc:
    __slots__ = ("desc",)

    def __init__(self, desc):
        self.desc = desc


class IExprBuilder:
    def operation(self, operation, first, second):
        assert operation is DimensionOperation.SUM
        return first + second


class IPluginRegistry:
    def __init__(self):
        self._creators = {}

    def register_creator(self, creator, namespace):
        key = creator.name, creator.plugin_version, namespace
        return self._creators.setdefault(key, creator) is creator


_registry = IPluginRegistry()


def get_plugin_registry():
    return _registry


def _plugins(model):
    """For each custom node, its plugin after a round trip through its own fields; None if one is unknown."""
    plugins = []
    for node in model.graph.node:
        if node.domain:
            if not (creator := _registry._creators.get((node.op_type, "1", ""))):
                return None
            fields = [
                PluginField(each.name, np.int32([each.i]), PluginFieldType.INT32) for each in node.attribute
            ]
            assert {field.name for field in fields} == {field.name for field in creator.field_names}
            built = creator.create_plugin(node.name, fields, None).clone()
            plugins.append((node, creator.create_plugin(node.name, built.get_fields_to_serialize(), None)))
    return plugins


class INetworkDefinition:
    _model = None


class OnnxParser:
    num_errors = 1

    def __init__(self, network, _logger):
        self._network = network

    def parse(self, serialised):
        self._network._model = onnx.load_from_string(serialised)
        return _plugins(self._network._model) is not None

    def get_error(self, _index):
        return "Plugin not found"


class ITimingCache:
    def serialize(self):
        return b"timings"


class IBuilderConfig:
    def set_memory_pool_limit(self, _pool, _size): ...

    def create_timing_cache(self, _serialised):
        return ITimingCache()

    def set_timing_cache(self, _cache, _ignore_mismatch):
        return True

    def get_timing_cache(self):
        return ITimingCache()


def _traits(model):
    operators = {node.op_type for node in model.graph.node}
    return (
        "int8" if "QuantizeLinear" in operators else "float",
        "plugin" if "Carafe" in operators else "standard",
    )


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, _config):
        time.perf_counter = _Clock.read  # each build has a process of its own
        traits = _traits(network._model)
        with open(os.environ.get("STANDIN_BUILDS", os.devnull), "a") as builds:  # noqa: PTH123
            print(*traits, file=builds)
        if _broken("power-cut"):
            os.killpg(0, signal.SIGKILL)
        if _broken("out-of-memory"):
            os.kill(os.getpid(), signal.SIGKILL)
        if any(_broken(f"abort-{trait}") for trait in traits):
            os.abort()
        if any(_broken(f"refuse-{trait}") for trait in traits):
            self._logger.log(ILogger.Severity.ERROR, "Could not find any implementation")
            return None
        network._model.producer_version = __version__
        return network._model.SerializeToString()


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, serialised):
        model = onnx.load_from_string(serialised)
        if model.producer_version != __version__ or _plugins(model) is None:
            self._logger.log(ILogger.Severity.ERROR, "Serialization assertion failed")
            return None
        return ICudaEngine(model)


class ICudaEngine:
    def __init__(self, model):
        self._traits, self._stages, fed = _traits(model), [], []
        for node, plugin in [*_plugins(model), (None, None)]:
            part = deepcopy(model)
            if node:
                del part.graph.output[:]
                part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.input)
            replace_nodes(part, [each for each in part.graph.node if not each.domain])
            half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)
            kind = onnx.TensorProto.FLOAT16 if half else onnx.TensorProto.FLOAT
            part.graph.input.extend(onnx.helper.make_tensor_value_info(name, kind, None) for name in fed)
            part = with_fp32_quantisers(part)
            session = cpu_session(part.SerializeToString(), session_options(1, as_written=True))
            self._stages.append((session, node, plugin and plugin.attach_to_context(None)))
            fed += node.output if node else []
        shape = tuple(side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim)
        self._shapes = {"image": shape} | {
            name: value.shape for name, value in self._run(np.zeros(shape, np.uint8)).items()
        }

    @property
    def num_io_tensors(self):
        return len(self._shapes)

    def get_tensor_name(self, index):
        return list(self._shapes)[index]

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def create_execution_context(self):
        return IExecutionContext(self)

    def _run(self, image):
        feeds = {"image": image}
        for session, node, plugin in self._stages:
            results = session.run(None, feeds)
            if plugin:
                feeds[node.output[0]] = _run_plugin(plugin, *results)
        boxes, scores, *crowd = results
        if any(_broken(f"wrong-{trait}") for trait in self._traits):
            scores = scores / 4
        _Clock.skipped_s += 60 if any(_broken(f"slow-{trait}") for trait in self._traits) else 1
        return dict(zip(("boxes", "scores", "crowd"), (boxes, scores, *crowd), strict=False))


def _run_plugin(plugin, x, logits):
    """In the first of TensorRT's layouts that the plugin accepts."""
    kind = DataType.HALF if x.dtype == np.float16 else DataType.FLOAT
    shapes = [x.shape, logits.shape, *plugin.get_output_shapes([x.shape, logits.shape], [], IExprBuilder())]
    assert plugin.get_output_data_types([kind, kind]) == [kind]
    for layout in reversed(TensorFormat):
        descriptions = [PluginTensorDesc(tuple(shape), kind, layout) for shape in shapes]
        offer = [DynamicPluginTensorDesc(description) for description in descriptions]
        if all(plugin.supports_format_combination(position, offer, 2) for position in range(3)):
            break
    arrays = [x, logits, np.zeros(shapes[2], x.dtype)]
    if layout is TensorFormat.HWC8:
        arrays = [
            np.pad(each.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, -each.shape[1] % 8)]) for each in arrays
        ]
    arrays = [np.ascontiguousarray(each) for each in arrays]
    addresses = [each.ctypes.data for each in arrays]
    plugin.configure_plugin(offer[:2], offer[2:])
    plugin.on_shape_change(descriptions[:2], descriptions[2:])
    plugin.enqueue(descriptions[:2], descriptions[2:], addresses[:2], addresses[2:], 0, 0)
    return arrays[2].transpose(0, 3, 1, 2)[:, : x.shape[1]] if layout is TensorFormat.HWC8 else arrays[2]


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._addresses = engine, {}
        self._work = ctypes.CFUNCTYPE(None)(self._execute)

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        assert stream, "the default stream would stall everything else"
        return _driver.standin_enqueue(ctypes.c_void_p(stream), self._work) == 0

    def _execute(self):
        pixels = ctypes.cast(self._addresses["image"], ctypes.POINTER(ctypes.c_uint8))
        for name, value in self._engine._run(
            np.ctypeslib.as_array(pixels, self._engine._shapes["image"])
        ).items():
            ctypes.memmove(self._addresses[name], value.tobytes(), value.nbytes)
