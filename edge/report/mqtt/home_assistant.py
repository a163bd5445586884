"""The discovery message that makes a device and its entities appear in Home Assistant."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from typing import Any

from edge.report.messages import SEEING, CameraInfo, topic
from edge.report.mqtt.broker import MqttSettings
from edge.store.store import Store

Entity = tuple[tuple[str, ...], dict[str, Any]]  # what it stands for, and its settings

_HEAD_COUNT = {"state_class": "measurement", "unit_of_measurement": "animals", "icon": "mdi:cow"}
_NO_PROBLEM = ("ok", "starting", "checking")
_DIAGNOSTIC = {"entity_category": "diagnostic"}


class Discovery:
    """Announces the cameras' entities, and deletes the retained topics of cameras that have been removed."""

    def __init__(self, device: str, store: Store):
        self._device, self._store, self._unstored = device, store, False
        self._last = last if (last := store.recall("announced")).get("device") == device else {}

    def announce(
        self, cameras: Mapping[str, CameraInfo], mqtt: MqttSettings, retain: Callable[[str, str], None]
    ) -> None:
        topics, entities = [topic(self._device, f"{name}/state") for name in cameras], {}
        if mqtt.discovery:
            entities = _components(self._device, cameras)
            # An entity is removed by announcing its platform alone.
            removed = {key: {"platform": each} for key, each in self._last.get("platforms", {}).items()}
            topics.append(f"{mqtt.discovery_prefix}/device/{_identifier('livestock', self._device)}/config")
            retain(topics[-1], json.dumps(_device(self._device) | {"components": removed | entities}))
        for stale in set(self._last.get("topics", ())) - set(topics):
            retain(stale, "")
        platforms = {key: entity["platform"] for key, entity in entities.items()}
        self._last, self._unstored = {"device": self._device, "topics": topics, "platforms": platforms}, True

    def store_announcement(self) -> None:
        """Call this while the broker is online. Until then, the next run must repeat the deletions."""
        if self._unstored:
            self._unstored = False
            self._store.commit({"announced": json.dumps(self._last)})


def _device(name: str) -> dict[str, Any]:
    release = {"sw_version": version("livestock-edge")}
    device = {"identifiers": [_identifier("livestock", name)], "name": name, "model": "livestock-edge"}
    return {"device": device | release, "origin": {"name": "livestock-edge"} | release}


def _components(device: str, cameras: Mapping[str, CameraInfo]) -> dict[str, dict[str, Any]]:
    running = {"topic": topic(device, "availability")}
    found = {}

    def add(path: tuple[str, ...], entity: dict[str, Any], *availability: dict[str, str]) -> None:
        unique = _identifier(device, *path)
        available = {"availability": [running, *availability], "availability_mode": "all"}
        found[unique] = entity | {"unique_id": unique} | available

    for path, entity in _device_health():
        add(path, entity | _DIAGNOSTIC | {"state_topic": topic(device, "system")})
    for camera, info in cameras.items():
        state = {"state_topic": topic(device, f"{camera}/state")}
        add((camera, "status"), _sensor(f"{camera} status", "value_json.status", icon="mdi:cctv") | state)
        seeing = []
        if info.view != "drone":  # which is away between flights, while its last count stands
            sees = _template(f"'online' if value_json.status in {SEEING} else 'offline'")
            seeing = [{"topic": state["state_topic"], "value_template": sees}]
            fault = _problem(f"{camera} camera", f"value_json.status not in {_NO_PROBLEM}")
            add((camera, "camera"), fault | state)
        for path, entity in _readings(info, state["state_topic"]):
            add((camera, *path), entity | state | {"name": f"{camera} {entity['name']}"}, *seeing)
        if info.reads_tags:
            fault = _problem(f"{camera} tag reader", _at("cameras", camera, "tag_problem"))
            add((camera, "tag reader"), fault | _DIAGNOSTIC | {"state_topic": topic(device, "system")})
        if info.flags:
            picture = {"image_topic": topic(device, f"{camera}/snapshot"), "content_type": "image/jpeg"}
            add((camera, "snapshot"), {"platform": "image", "name": f"{camera} snapshot"} | picture)
    return found


def _readings(info: CameraInfo, state_topic: str) -> Iterator[Entity]:
    yield ("total",), _sensor("total", "value_json.total", **_HEAD_COUNT)
    for index, end in enumerate(("low", "high")):
        bound = f"({_at('interval')} or [none, none])[{index}]"
        yield ("interval", end), _sensor(f"total {end}", bound, **_HEAD_COUNT)
    yield ("check",), _sensor("check", _at("check"), icon="mdi:check-decagram")
    yield ("counted_by",), _sensor("counted by", _at("counted_by")) | _DIAGNOSTIC
    if info.gates and info.checked_by:
        yield ("gates_in_doubt",), _problem("gates in doubt", _at("gates_in_doubt"))
    for kind in info.classes:
        count = f"none if value_json.total is none else {_at('counts', kind)} or 0"
        yield ("class", kind), _sensor(kind, count, **_HEAD_COUNT)
    for gate in info.gates:
        came, went = (_at("gates", gate, way) for way in ("in", "out"))
        for way, value, state_class in (
            ("in", came, "total_increasing"),
            ("out", went, "total_increasing"),
            ("net", f"none if {came} is none else {came} - {went}", "total"),
        ):
            settings = _HEAD_COUNT | {"state_class": state_class, "icon": "mdi:gate"}
            yield ("gate", gate, way), _sensor(f"{gate} {way}", value, **settings)
    for zone in info.zones:
        yield ("zone", zone), _sensor(zone, _at("zones", zone), **_HEAD_COUNT)
    for flag in info.flags:
        value = f"{{'raised': 'ON', 'ok': 'OFF'}}.get({_at('flags', flag, 'state')})"
        attributes = _template(f"({_at('flags', flag)} or {{}}) | tojson")
        details = {"json_attributes_topic": state_topic, "json_attributes_template": attributes}
        yield ("flag", flag), _binary(flag.replace("_", " "), value) | details
    if info.view == "drone":
        yield ("units",), _sensor("livestock units", _at("livestock_units"), state_class="measurement")
        yield ("area",), _sensor("area surveyed", _at("area_ha"), unit_of_measurement="ha")
    if info.view == "passage":
        share = _at("lameness", "share")
        percent = f"none if {share} is none else (100 * {share}) | round"
        yield ("lame",), _sensor("lame walks", percent, state_class="measurement", unit_of_measurement="%")


def _device_health() -> Iterator[Entity]:
    for key, name, unit, device_class in (
        ("temperature_c", "Temperature", "°C", "temperature"),
        ("power_w", "Power", "W", "power"),
        ("gpu_load_percent", "GPU load", "%", None),
        ("disk_free_mb", "Disk free", "MB", "data_size"),
        ("fps", "Frame rate", "fps", None),
        ("lag_s", "Lag", "s", "duration"),
        ("outbox_depth", "Outbox", "messages", None),
    ):
        entity = _sensor(name, _at(key), state_class="measurement", unit_of_measurement=unit)
        yield (key,), entity | ({"device_class": device_class} if device_class else {})
    dropped = f"({_at('outbox_dropped')} or {{}}).values() | sum"
    yield ("dropped",), _sensor("Dropped messages", dropped, state_class="total_increasing")
    yield ("backend",), _sensor("Back end", "value_json.backend ~ ' ' ~ value_json.precision")
    yield ("heat",), _problem("Overheating", f"{_at('throttled')} or ({_at('pace')} or 1) < 1")
    yield ("degraded",), _problem("Accelerator", "value_json.degraded")
    yield ("storage",), _problem("Storage", f"{_at('store')} == 'memory' or {_at('store_repairs')}")
    yield ("clock",), _problem("Clock", f"{_at('time_trusted')} == false")


def _sensor(name: str, value: str, **settings: str) -> dict[str, Any]:
    return {"platform": "sensor", "name": name, "value_template": _template(value), **settings}


def _problem(name: str, condition: str) -> dict[str, Any]:
    return _binary(name, f"'ON' if {condition} else 'OFF'")


def _binary(name: str, value: str) -> dict[str, Any]:
    return _sensor(name, value, platform="binary_sensor", device_class="problem")


def _at(*keys: str) -> str:
    """Return a template expression that looks up nested keys, and gives none if one is missing."""
    parent = f"({_at(*keys[:-1])} or {{}})" if keys[:-1] else "value_json"
    return f"{parent}.get({json.dumps(keys[-1], ensure_ascii=False)})"


def _template(expression: str) -> str:
    return f"{{{{ {expression} }}}}"


def _identifier(*names: str) -> str:
    """Return an ASCII id. Its digest keeps apart names that differ only in other characters."""
    readable = re.sub("[^a-z0-9]+", "_", " ".join(names).lower()).strip("_")
    return f"{readable[:80]}_{hashlib.sha256('/'.join(names).encode()).hexdigest()[:8]}"
