"""The microphone, gpsd and light sensors, without real hardware."""

import functools
import operator
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from deploy.servers import find_free_port
from edge_agent.sampler import read_sample
from edge_agent.sensors.light import LightFile
from edge_agent.sensors.microphone import compute_a_weighted_level_db
from edge_agent.sensors.position import FixedPosition, Gpsd

# IEC 61672-1's A-weighting in dB, for the third-octave bands from 10 Hz to 20 kHz.
# fmt: off
A_WEIGHTING_DB = [
    -70.4, -63.4, -56.7, -50.5, -44.7, -39.4, -34.6, -30.2, -26.2, -22.5, -19.1, -16.1, -13.4,
    -10.9, -8.6, -6.6, -4.8, -3.2, -1.9, -0.8, 0.0, 0.6, 1.0, 1.2, 1.3, 1.2, 1.0, 0.5, -0.1, -1.1,
    -2.5, -4.3, -6.6, -9.3,
]
# fmt: on


def generate_tone(frequency_hz, rate_hz=48_000, amplitude=0.1, duration_s=2):
    return amplitude * np.sin(
        2 * np.pi * frequency_hz * np.arange(duration_s * rate_hz) / rate_hz + 1
    )


@pytest.mark.parametrize("rate_hz", [44_100, 48_000])
def test_a_weighting_matches_iec_61672(rate_hz):
    bands_hz = 10 ** (np.arange(10, 44) / 10)
    tones = [generate_tone(frequency_hz, rate_hz, duration_s=5) for frequency_hz in bands_hz]
    gains_db = [compute_a_weighted_level_db(tone, rate_hz, 120) - 100 for tone in tones]
    assert gains_db == pytest.approx(A_WEIGHTING_DB, abs=0.1)


def test_tones_add_by_energy_and_dc_offset_is_ignored():
    audio = 0.3 + generate_tone(1000) + generate_tone(6310)
    assert compute_a_weighted_level_db(audio, 48_000, 120) == pytest.approx(102.96, abs=0.05)


def test_digital_silence_has_no_level():
    assert compute_a_weighted_level_db(np.full(48_000, 0.25), 48_000, 120) is None


def test_microphone_reads_through_portaudio(tmp_path):
    """ALSA's file plug-in replaces the sound card and supplies a tone."""
    if sys.platform != "linux":
        pytest.skip("requires ALSA")
    pytest.importorskip("sounddevice")
    generate_tone(1000, 44_100, duration_s=3).astype("<f4").tofile(tmp_path / "tone.raw")
    (tmp_path / ".asoundrc").write_text(
        f'pcm.raw {{ type file; slave.pcm null; file "/dev/null"; infile "{tmp_path}/tone.raw" }}\n'
        "pcm.tone { type plug; slave { pcm raw; format FLOAT_LE; rate 44100; channels 1 } }\n"
    )
    code = (
        "from edge_agent.sensors.microphone import Microphone;"
        "print(Microphone('tone', 1, 114).read()['noise_db'])"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code], env={**os.environ, "HOME": tmp_path}
    )
    assert float(output) == pytest.approx(94, abs=0.2)


def test_missing_sounddevice_is_reported_when_the_microphone_is_created():
    code = """
import sys
sys.modules["sounddevice"] = None
from edge_agent.errors import HubbubError
from edge_agent.sensors.microphone import Microphone
try:
    Microphone(None, 1, 120)
except HubbubError as error:
    print(error)
"""
    assert "needs hubbub[sensors]" in subprocess.check_output(
        [sys.executable, "-c", code], text=True
    )


def format_nmea_sentence(sentence):
    return f"${sentence}*{functools.reduce(operator.xor, sentence.encode()):02X}\r\n"


@pytest.fixture
def gpsfake(tmp_path):
    """A function that runs gpsd under gpsfake on NMEA sentence templates, and returns its port."""
    if not shutil.which("gpsfake"):
        pytest.skip("gpsfake is not installed")
    processes = []

    def start_gpsd(sentences):
        nmea_path, port = tmp_path / "receiver.nmea", find_free_port()
        lines = [
            format_nmea_sentence(template.format(f"1200{second:02}"))
            for second in range(60)
            for template in sentences
        ]
        nmea_path.write_text("".join(lines))
        command = ["gpsfake", "-q", "-c", "0.02", "-P", str(port), nmea_path]
        processes.append(subprocess.Popen(command, start_new_session=True, env=environment))
        for _ in range(300):
            try:
                Gpsd(port=port, timeout_s=0.1).read()
            except ConnectionRefusedError:
                time.sleep(0.1)
                continue
            except OSError:
                pass
            return port
        raise AssertionError("gpsd did not start")

    environment = {"PATH": "/usr/bin:/usr/sbin", "TMPDIR": str(tmp_path)}
    yield start_gpsd
    for process in processes:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_gpsd_returns_position_accuracy_and_speed(gpsfake):
    port = gpsfake(
        [
            "GPGGA,{},4545.8400,N,00450.1420,W,1,08,0.9,170.0,M,47.0,M,,",
            "GPGSA,A,3,04,05,09,12,24,25,29,31,,,,,1.8,0.9,1.5",
            "GPRMC,{},A,4545.8400,N,00450.1420,W,10.0,84.4,020326,,",
        ]
    )
    fixes = (Gpsd(port=port).read() for _ in range(20))
    fix = next(fix for fix in fixes if len(fix) == 4)
    assert (fix["lat"], fix["lon"]) == pytest.approx((45.764, -4.8357), abs=1e-6)
    assert fix["speed_mps"] == pytest.approx(5.144, abs=0.01)
    assert 1 < fix["accuracy_m"] < 50


def test_gpsd_without_a_fix_raises(gpsfake):
    port = gpsfake(["GPGGA,{},,,,,0,00,,,M,,M,,", "GPRMC,{},V,,,,,,,020326,,"])
    with pytest.raises(OSError, match="no fix"):
        Gpsd(port=port, timeout_s=1).read()


@pytest.mark.parametrize("text", ["dark", "nan"])
def test_failing_sensor_does_not_affect_the_others(tmp_path, text):
    (tmp_path / "lux").write_text(text)
    failing_sensors = [LightFile(tmp_path / "lux"), LightFile(tmp_path / "missing")]
    sample = read_sample([*failing_sensors, FixedPosition(1, 2)])
    assert sample.keys() == {"time", "lat", "lon", "accuracy_m", "speed_mps"}
