"""Publishes a file of samples to a broker in real time, one sample per message."""

import itertools
import multiprocessing
import socket
import struct
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

import polars as pl
from paho.mqtt.client import Client

from edge_agent.mqtt_connection import create_mqtt_client
from edge_agent.topics import UNSCOPED

BURST_SIZE = 25  # messages per socket write


def connect_client(url: str, name: str) -> Client:
    client = create_mqtt_client(url, name)
    client.loop_start()
    while not client.is_connected():
        time.sleep(0.01)
    return client


def encode_publish_packet(device: str, payload: str, packet_id: int) -> bytes:
    """Encode an MQTT 3.1.1 PUBLISH packet at QoS 1. It must be smaller than 16 KB."""
    name = UNSCOPED.build_device_topic(device, "samples").encode()
    body = struct.pack("!H", len(name)) + name + struct.pack("!H", packet_id) + payload.encode()
    high, low = divmod(len(body), 128)
    return bytes([0x32, low | 128, high] if high else [0x32, low]) + body


def publish_traffic(url: str, file: Path, start_s: float) -> None:
    """Publish the samples in `file` as raw packets, because paho would compete for the CPU."""
    client = connect_client(url, "phones")
    client.loop_stop()
    broker = client.socket()
    broker.setblocking(True)
    for block in pl.read_parquet(file).iter_slices(2500):
        samples = block.with_columns(pl.col("time") / 1000 + start_s)
        payloads = samples.drop("device").write_ndjson().splitlines()
        packets = list(map(encode_publish_packet, samples["device"], payloads, itertools.count(1)))
        for start_index in range(0, len(packets), BURST_SIZE):
            burst = packets[start_index : start_index + BURST_SIZE]
            time.sleep(max(0, samples["time"][start_index] - time.time()))
            broker.sendall(b"".join(burst))
        broker.recv(4 * len(packets), socket.MSG_WAITALL)  # their PUBACKs


def start_traffic(url: str, samples: pl.DataFrame, start_s: float, directory: Path) -> BaseProcess:
    """Start a process that sends `samples`, whose `time` is milliseconds after `start_s`."""
    samples.write_parquet(file := directory / "traffic.parquet")
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=publish_traffic, args=(url, file, start_s), daemon=True)
    process.start()
    return process
