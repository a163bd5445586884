"""Results out: messages, MQTT and marked pictures."""
