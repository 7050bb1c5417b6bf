"""The event log (Kafka, a Redis Stream or memory) and MQTT sessions."""
