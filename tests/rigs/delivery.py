"""A real broker, a wire that can be cut, certificates, and the schemas' check."""

import select
import socket
import struct
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from edge.herd.watch import WatchEvent
from edge.report.mqtt.broker import MqttSettings
from edge.report.schemas import BY_TOPIC
from edge.sim.broker import LOOPBACK
from tests.conftest import Mosquitto

SEEING = {"status": "ok", "total": 3, "counts": {"cattle": 3}}


def crossing(moment, direction="in", kind="cattle"):
    return WatchEvent("crossing", moment, {"gate": "door", "direction": direction, "class": kind})


def settings(port, **keys):
    return MqttSettings.model_validate({"url": f"mqtt://{LOOPBACK}:{port}"} | keys)


def written():
    """How many bytes this process has written so far."""
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def check_schema(topic, payloads):
    """Also refuses fields that the schema does not describe."""
    validator = pytest.importorskip("jsonschema").Draft202012Validator(BY_TOPIC[topic].json_schema())
    assert payloads
    for payload in payloads:
        BY_TOPIC[topic].validate_python(payload, extra="forbid")
        validator.validate(payload)


class PersistentMosquitto(Mosquitto):
    def __init__(self, folder, more=""):
        super().__init__(folder)
        with self._settings.open("a") as file:
            # As root it would otherwise become a user who cannot enter the folder.
            file.write(f"user root\npersistence true\npersistence_location {folder}/\n")
            file.write(f"max_queued_messages 0\nset_tcp_nodelay true\n{more}")

    def stop(self):
        self._process.terminate()  # it saves on the way out
        self._process.wait()


class Wire:
    """A TCP relay to the broker. A connection that it has while `deaf` loses all that the client sends."""

    def __init__(self, broker_port):
        self._server = socket.create_server((LOOPBACK, 0))
        self.port, self._broker_port = self._server.getsockname()[1], broker_port
        self.deaf, self.swallowed, self._cuts = False, b"", 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._cuts += 1

    def close(self):
        self.cut()
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._server.accept()[:1], daemon=True).start()

    def _relay(self, client):
        cuts, deaf = self._cuts, False
        with suppress(OSError), client, socket.create_connection((LOOPBACK, self._broker_port)) as broker:
            for end in (client, broker):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while cuts == self._cuts:
                for end in select.select([client, broker], [], [], 0.02)[0]:
                    if not (data := end.recv(65536)):
                        return
                    deaf |= self.deaf  # for good, since TCP never leaves a hole in a stream
                    if end is client and deaf:
                        self.swallowed += data
                    else:
                        (broker if end is client else client).sendall(data)


def certify(folder, name, authority=None):
    """Writes NAME.pem and NAME.key: an authority, or with one, a certificate for the loopback address."""
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", "-addext"]
    if authority:
        command += [f"subjectAltName=IP:{LOOPBACK}", "-addext", "basicConstraints=CA:FALSE"]
        command += ["-CA", f"{authority}.pem", "-CAkey", f"{authority}.key"]
    else:
        command += ["keyUsage=keyCertSign"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
