"""Real servers on loopback for tests. A test is skipped if its server is not installed."""

import pytest

from deploy import servers


class SkipIfMissingMixin:
    """Skips the test if the server is not installed, and kills the server on exit."""

    def __init__(self, directory, port=None, config=""):
        if not self.is_installed():
            pytest.skip(f"{type(self).__name__} is not installed; `make servers` installs it")
        super().__init__(directory, port, config)

    def __exit__(self, *_):
        self.kill()


class Mosquitto(SkipIfMissingMixin, servers.Mosquitto):
    """A broker that accepts anonymous clients, unless `config` is overridden."""

    def __init__(self, directory, port=None, config="allow_anonymous true"):
        super().__init__(directory, port, config)


class Redis(SkipIfMissingMixin, servers.Redis):
    pass


class Kafka(SkipIfMissingMixin, servers.Kafka):
    pass
