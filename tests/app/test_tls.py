"""The MQTT, Redis and Kafka clients against real TLS servers with a self-signed certificate."""

import pytest

from deploy.servers import find_free_port
from edge_agent.errors import HubbubError
from edge_agent.topics import UNSCOPED
from stream_processor.app.connections import open_log
from stream_processor.settings import Settings
from tests.support.mqtt import MqttTestClient, make_sample, start_bridge, wait_until
from tests.support.servers import Kafka, Mosquitto, Redis


async def test_mqtt_client_verifies_the_certificate(certificate, tmp_path):
    tls_config = f"certfile {certificate}/cert.pem\nkeyfile {certificate}/key.pem"
    with Mosquitto(tmp_path, config=f"allow_anonymous true\n{tls_config}") as broker:
        untrusted_url = f"mqtts://127.0.0.1:{broker.port}"
        url = f"{untrusted_url}?ca={certificate}/cert.pem"
        async with start_bridge(url) as log, MqttTestClient(url) as phone:
            large_message = [make_sample(number) for number in range(4000)]
            await phone.publish(
                UNSCOPED.build_device_topic("ana", "samples"),
                large_message,
                *map(make_sample, range(500)),
            )
            await wait_until(lambda: len(log.records[0]) == 4500)
        with pytest.raises(HubbubError, match="not trusted"):
            async with start_bridge(untrusted_url):
                pass


async def append_record(**servers):
    async with open_log(Settings(**servers)) as log:
        await log.append([("ana", b"{}")])


async def test_redis_client_verifies_the_certificate(certificate, tmp_path):
    port = find_free_port()
    tls_config = f"tls-cert-file {certificate}/cert.pem\ntls-key-file {certificate}/key.pem"
    with Redis(
        tmp_path, config=f"tls-port {port}\ntls-auth-clients no\nrequirepass pw\n{tls_config}"
    ):
        url = f"rediss://:pw@127.0.0.1:{port}"
        await append_record(redis=f"{url}?ssl_ca_certs={certificate}/cert.pem")
        with pytest.raises(HubbubError, match="certificate"):
            await append_record(redis=url)


async def test_kafka_client_requires_a_trusted_certificate_and_the_password(certificate, tmp_path):
    keystore_path = tmp_path / "keystore.pem"
    keystore_path.write_text(
        (certificate / "key.pem").read_text() + (certificate / "cert.pem").read_text()
    )
    config = f"""
        listener.security.protocol.map=CLIENTS:SASL_SSL,CONTROLLER:PLAINTEXT
        ssl.keystore.type=PEM
        ssl.keystore.location={keystore_path}
        ssl.truststore.type=PEM
        ssl.truststore.location={certificate}/cert.pem
        sasl.enabled.mechanisms=PLAIN
        sasl.mechanism.inter.broker.protocol=PLAIN
        listener.name.clients.plain.sasl.jaas.config=\\
            org.apache.kafka.common.security.plain.PlainLoginModule required \\
            username="u" password="pw" user_u="pw";
    """
    with Kafka(tmp_path / "kafka", config=config) as server:
        ca_query = f"?ca={certificate}/cert.pem"
        await append_record(kafka=f"kafkas://u:pw@{server.url}{ca_query}")
        for invalid_url in (f"kafkas://u:pw@{server.url}", f"kafkas://u:no@{server.url}{ca_query}"):
            with pytest.raises(HubbubError):
                await append_record(kafka=invalid_url)
