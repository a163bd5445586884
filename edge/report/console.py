"""Prints the messages as lines of JSON, when there is no broker to send them to."""

import json
import sys

from edge.report.messages import TopicMessage, WalkEvent, topic


class Console:
    def __init__(self, device: str):
        self._device = device

    def publish(self, message: TopicMessage) -> None:
        # A walk's picture is for the history, and is no alert's snapshot.
        if (jpeg := message.snapshot) and not isinstance(message.payload, WalkEvent):
            self.retain(topic(self._device, f"{message.camera}/snapshot"), f'"<JPEG, {len(jpeg)} bytes>"')
        self.retain(topic(self._device, message.subtopic), message.text)

    def retain(self, full_topic: str, payload: str) -> None:
        if payload:
            sys.stdout.write(f'{{"topic": {json.dumps(full_topic)}, "payload": {payload}}}\n')
            sys.stdout.flush()
