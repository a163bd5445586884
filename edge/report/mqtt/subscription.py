"""Listens to one topic on a connection of its own, as a tag reader's camera does."""

from collections.abc import Generator

from paho.mqtt.client import MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from edge.core.errors import UserError
from edge.report.mqtt.broker import MqttSettings, connect, new_client


def payloads_of(settings: MqttSettings, topic: str, poll_s: float) -> Generator[list[bytes], None, None]:
    """Yield the new payloads, at least every `poll_s`. Raise UserError when the connection fails.

    A retained message is left out, because it may be of any age.
    """
    client, messages, answers = new_client(settings), list[MQTTMessage](), list[ReasonCode]()
    client.on_message = lambda _client, _data, message: messages.append(message)
    client.on_subscribe = lambda _client, _data, _id, reasons, _properties: answers.extend(reasons)
    try:
        connect(client, settings.url)
        client.subscribe(topic)
        while not client.loop(poll_s):
            if answers and answers[0].is_failure:
                raise UserError(f"{settings.url} refuses a subscription to {topic}; let this user read it")
            if answers:
                yield [bytes(message.payload) for message in messages if not message.retain]
                messages.clear()
        raise UserError(f"{settings.url} has closed the connection; check that it runs")
    finally:
        client.disconnect()
