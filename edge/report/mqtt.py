"""Publishes to a broker, and carries on while it is away."""

import json
import logging
import threading
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edge.errors import UserError
from edge.report.publisher import Payload, topic

log = logging.getLogger(__name__)

FIRST_CONNECTION_WAIT_S = 3
LAST_DELIVERY_WAIT_S = 5
_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def from_url(cls, url: str) -> "Broker":
        """Errors never repeat the URL, which may hold a password."""
        try:
            parts = urlsplit(url.strip() if "://" in url else f"mqtt://{url.strip()}")
            port = parts.port or _PORTS[parts.scheme]
            # A raw / ? or # in a password would turn its first half into the host and port.
            if (
                parts.scheme in _PORTS
                and parts.hostname
                and parts.path in ("", "/")
                and not parts.query + parts.fragment
            ):
                parts.hostname.encode("idna")
                login = (None if part is None else unquote(part) for part in (parts.username, parts.password))
                return cls(parts.hostname, port, parts.scheme == "mqtts", *login)
        except (ValueError, KeyError):
            pass
        raise ValueError(
            "write the broker as mqtt://host:1883 or mqtts://user:password@host, "
            "with / ? # in a password as %2F %3F %23"
        )

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class MqttPublisher:
    def __init__(self, device: str, broker: Broker):
        self._device, self._broker = device, broker
        self._availability = topic(device, "availability")
        self._latest: dict[str, str] = {}
        self._lock = threading.Lock()
        self._connected = threading.Event()
        self._trouble: str | None = None
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.will_set(self._availability, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 15)
        if broker.username:
            client.username_pw_set(broker.username, broker.password)
        if broker.tls:
            client.tls_set()
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_connect_fail = lambda *_: self._report(
            "cannot be reached" + ", or its certificate is not trusted" * broker.tls
        )

    def open(self) -> None:
        self._client.connect_async(self._broker.host, self._broker.port, keepalive=20)
        self._client.loop_start()
        # A short recording would otherwise be over before its first state could go out.
        self._connected.wait(FIRST_CONNECTION_WAIT_S)

    def retain(self, subtopic: str, payload: Payload) -> None:
        name, text = (
            topic(self._device, subtopic),
            payload if isinstance(payload, str) else json.dumps(payload),
        )
        with self._lock:
            self._latest[name] = text
            if self._connected.is_set():
                # QoS 0, because paho resends QoS 1 after a reconnect, and an old state would then win.
                self._client.publish(name, text, retain=True)

    def close(self) -> None:
        delivered = False
        if self._connected.wait(LAST_DELIVERY_WAIT_S):
            # A clean disconnect fires no will. The acknowledgement also vouches for all before it.
            farewell = self._client.publish(self._availability, "offline", qos=1, retain=True)
            if farewell.rc == 0:
                farewell.wait_for_publish(LAST_DELIVERY_WAIT_S)
                delivered = farewell.is_published()
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()
        if not delivered:
            raise UserError(
                f"the broker at {self._broker} {self._trouble or 'does not answer'}, "
                "so the last counts were not "
                "delivered; check its address and that it is running"
            )

    def _on_connect(self, client: Client, _data: Any, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            return self._report(f"refuses the connection ({reason})")
        log.info("connected to the broker at %s", self._broker)
        with self._lock:
            self._trouble = None
            client.publish(self._availability, "online", qos=1, retain=True)
            for name, text in self._latest.items():
                client.publish(name, text, retain=True)
            self._connected.set()
        return None

    def _on_disconnect(self, *_: Any) -> None:
        if self._connected.is_set():
            self._connected.clear()
            self._report("has gone away")

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning(
                "the broker at %s %s; counting goes on, and so do attempts to connect", self._broker, trouble
            )
        self._trouble = trouble
