"""Recovery of the append-only file of a stack that was restarted under release 0.1.0.

That release's Redis skipped every transaction when it loaded the file, and then appended to it. So
the file is a base snapshot and one generation of writes for each start, and each generation
continues from the snapshot, not from the generation before it. `merge` makes them one history.
"""

import asyncio
import json
import logging
import socket
from pathlib import Path

from deploy.redis_recovery.aof import AppendOnlyDirectory
from deploy.servers import Redis
from edge_agent.errors import HubbubError
lazy from deploy.redis_recovery.merge import merge_generations

AFFECTED_ACL_RULE = "user default off"
CONNECT_TIMEOUT_S = 2

logger = logging.getLogger(__name__)


def recover_append_only_file(directory: Path, host: str, port: int, accounts_file: Path) -> None:
    """Merge the generations in `directory`, if its configuration has AFFECTED_ACL_RULE.

    Call this before replacing the configuration. It can run again after a crash at any point.
    `host` and `port` are the address of this Redis, and `accounts_file` is Mosquitto's.
    """
    config_file, files = directory / Redis.config_file_name, AppendOnlyDirectory(directory)
    if not (config_file.exists() and files.manifest_file.exists()):
        return
    if AFFECTED_ACL_RULE not in config_file.read_text().splitlines():
        return
    transactions = list(files.read_transactions())
    generation_count = len({transaction.generation for transaction in transactions})
    if generation_count > 1:
        _require_stopped_server(host, port)
        logger.warning("Recovering the data of %d runs of Redis in %s", generation_count, directory)
        broker_users = _read_broker_users(accounts_file)
        commands = asyncio.run(merge_generations(files.read_base(), transactions, broker_users))
        files.replace_increments(commands)
    files.delete_replaced_increments()


def _require_stopped_server(host: str, port: int) -> None:
    try:
        socket.create_connection((host, port), CONNECT_TIMEOUT_S).close()
    except OSError:
        return
    raise HubbubError(
        f"Redis's append-only file needs recovery, but a server is listening on {host}:{port}."
        " Stop the stack (Ctrl-C, or `docker compose stop`) and start it again"
    )


def _read_broker_users(accounts_file: Path) -> set[str]:
    """Return the user names in `accounts_file`, or an empty set if it is missing or damaged."""
    try:
        return {client["username"] for client in json.loads(accounts_file.read_bytes())["clients"]}
    except FileNotFoundError, ValueError:
        return set()
