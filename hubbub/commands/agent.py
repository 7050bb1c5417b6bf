"""`hubbub agent`: samples this device's sensors and sends the samples over MQTT."""

import signal
import threading
from pathlib import Path
from urllib.parse import quote, urlsplit
lazy import socket

import click

from hubbub.city_options import EXISTING_FILE, parse_position
from hubbub.options import pass_settings
from hubbub.param_types import FiniteFloatRange
lazy from edge_agent.agent import open_agent
lazy from edge_agent.mqtt_connection import create_mqtt_client
lazy from edge_agent.rejections import RejectionCode
lazy from edge_agent.sampler import Sensor, run_sampler
lazy from edge_agent.sensors.light import LightFile
lazy from edge_agent.sensors.microphone import Microphone
lazy from edge_agent.sensors.position import GPSD_PORT, FixedPosition, Gpsd
lazy from hubbub.target_namespace import get_configured_namespace
lazy from stream_processor.settings import Settings


@click.command(context_settings={"show_default": True})
@click.option("--device", help="The device name. Defaults to the URL's user, or the host name.")
@click.option("--position", metavar="LAT,LON", callback=parse_position, help="A fixed position.")
@click.option(
    "--gpsd",
    metavar="[HOST:PORT]",
    is_flag=False,
    flag_value="127.0.0.1",
    help="Read the position from gpsd at this address, or on this machine if none is given.",
)
@click.option("--microphone", metavar="NAME", help="An audio input's name or index, or `none`.")
@click.option(
    "--full-scale-db",
    type=FiniteFloatRange(60, 180),
    default=120.0,
    help="The level of a 1 kHz tone that just clips the microphone.",
)
@click.option("--light", type=EXISTING_FILE, help="A file that contains the illuminance in lux.")
@click.option(
    "--interval-s", type=FiniteFloatRange(1), default=300.0, help="Seconds between samples."
)
@click.option(
    "--listen-s",
    type=FiniteFloatRange(0.5, 60),
    default=5.0,
    help="Seconds of audio for each noise level.",
)
@click.option(
    "--price", type=FiniteFloatRange(0, 1e9), help="Offer to work for campaigns at this price."
)
@click.option(
    "--spool",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file that stores unsent samples. Defaults to the user's application directory.",
)
@pass_settings("mqtt")
def command(
    settings: Settings,
    device: str | None,
    position: tuple[float, float] | None,
    gpsd: str | None,
    microphone: str | None,
    full_scale_db: float,
    light: Path | None,
    interval_s: float,
    listen_s: float,
    price: float | None,
    spool: Path | None,
) -> None:
    """Send this device's noise level and position. No audio is stored or sent.

    \b
    Examples:
      hubbub agent --mqtt mqtts://balcony:SECRET@example.org --position 45.7640,4.8357
      hubbub agent --mqtt mqtt://localhost --device bicycle --gpsd --interval-s 30
    """
    sensors = _create_position_sensors(position, gpsd)
    if microphone != "none":
        sensors.append(Microphone(microphone, min(listen_s, interval_s / 2), full_scale_db))
    if light:
        sensors.append(LightFile(light))
    if not sensors:
        raise click.UsageError("there is no sensor to read; give --position or --gpsd")
    if not position and not gpsd:
        click.echo("Without --position or --gpsd, the noise levels are not mapped.", err=True)
    device = device or create_mqtt_client(settings.mqtt, "").username or socket.gethostname()
    spool = spool or Path(click.get_app_dir("hubbub"), f"{quote(device, safe='')}.spool")

    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())
    namespace = get_configured_namespace(settings)
    with open_agent(settings.mqtt, spool, device, namespace=namespace) as agent:
        click.echo(f"Sampling as {device} every {interval_s:g} s; Ctrl-C stops.", err=True)
        if price is not None:
            agent.submit_offer(device, price)
        run_sampler(agent, device, sensors, stop, interval_s)
        click.echo(
            f"{agent.stored_count:,} stored, {agent.rejection_counts.total():,} rejected, "
            f"{agent.backlog:,} pending in {spool}."
        )


def _create_position_sensors(
    position: tuple[float, float] | None, gpsd: str | None
) -> list[Sensor]:
    if position and gpsd:
        raise click.UsageError("give either --position or --gpsd")
    if position == (0, 0):
        raise click.UsageError(RejectionCode.NULL_POSITION.message)
    if gpsd:
        try:
            address = urlsplit(f"//{gpsd}")
            return [Gpsd(address.hostname or Gpsd.host, address.port or GPSD_PORT)]
        except ValueError:
            raise click.UsageError(f"--gpsd {gpsd} is not HOST or HOST:PORT") from None
    return [FixedPosition(*position)] if position else []
