"""Temperatures, throttling and GPU load as the kernel gives them. Any reading may be missing."""

from pathlib import Path
from typing import NamedTuple

USUAL_LIMIT_C = 99  # where an Orin throttles
_SLOWING = ("cpufreq", "devfreq", "throttle-alert")  # in the names of cooling devices that are not fans


class Zone(NamedTuple):
    name: str
    celsius: float
    limit_c: float  # where the kernel starts to slow the chip


def thermal_zones(sysfs: Path) -> list[Zone]:
    zones = []
    for folder in sorted(sysfs.glob("class/thermal/thermal_zone*")):
        name, reading = _text(folder / "type"), _number(folder / "temp")
        # A sensor that is powered down fails or reads -256; the PMIC's is a constant.
        if name and reading is not None and reading > -100_000 and "PMIC" not in name:
            zones.append(Zone(name, reading / 1000, _limit_c(folder)))
    return zones


def throttled(sysfs: Path) -> bool | None:
    devices = filter(_slows, sysfs.glob("class/thermal/cooling_device*"))
    states = [_number(device / "cur_state") for device in devices]
    return any(states) if states else None


def gpu_load_percent(sysfs: Path) -> float | None:
    for device in sysfs.glob("class/devfreq/*"):
        if device.name.endswith((".gpu", ".ga10b")) and (load := _number(device / "device/load")) is not None:
            return load / 10
    return None


def _limit_c(zone: Path) -> float:
    # Not the lowest passive trip: an Orin has one at 70 C that only warns of a hot surface.
    slowing = [
        _number(zone / f"trip_point_{_number(binding)}_temp")
        for binding in zone.glob("cdev*_trip_point")
        if _slows(zone / binding.name.removesuffix("_trip_point"))
    ]
    return min((trip / 1000 for trip in slowing if trip and trip > 0), default=USUAL_LIMIT_C)


def _slows(cooling_device: Path) -> bool:
    return any(word in _text(cooling_device / "type") for word in _SLOWING)


def _text(path: Path) -> str:
    try:
        # Unbuffered, as Python's text layer fails obscurely on a sensor that answers "try again".
        with path.open("rb", buffering=0) as file:
            return (file.read(256) or b"").decode(errors="replace").strip()
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    text = _text(path)
    return int(text) if text.removeprefix("-").isdecimal() else None
