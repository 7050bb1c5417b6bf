"""The device side: the wire schema, a sampler, a disk spool and an MQTT publisher."""
