"""The stack's Redis server and its accounts."""

from collections.abc import Mapping
from pathlib import Path

from deploy.redis_recovery import recover_append_only_file
from deploy.servers import Redis
from stream_processor.storage.repositories.credentials import hash_secret
from stream_processor.storage.repositories.public_views import build_public_key_pattern

READ_ONLY_COMMANDS = (
    "+@hash +@stream +@sortedset +@geo +@connection +@transaction -@write -@dangerous"
)


def create_redis_server(
    directory: Path, host: str, port: int, namespace: str, secrets: Mapping[str, str]
) -> Redis:
    """Write the server's configuration into `directory`, and return the unstarted server."""
    recover_append_only_file(directory, host, port, directory.parent / "mosquitto/accounts.json")
    # No wildcard for the namespace: a device name could then make a private key match.
    public_rules = f"~{build_public_key_pattern(namespace)} {READ_ONLY_COMMANDS}"
    users = [
        # Redis replays its append-only file as `default`, and skips each transaction that this
        # user may not run. `off` alone is what rejects anonymous clients.
        "user default off ~* &* +@all",
        f"user hubbub on #{hash_secret(secrets['redis'])} ~hubbub:* +@all",
        f"user public on #{hash_secret(secrets['public'])} {public_rules}",
    ]
    return Redis(directory, port, "\n".join(users), host)
