"""The separate environment for peers that have no build for Hubbub's Python version."""

import sys
from pathlib import Path

PEERS_PYTHON = Path(__file__).parents[1] / ".venv-peers/bin/python"


def build_peer_command(module: str, *arguments: object) -> list[str]:
    """Return the command that runs `benchmarks.peers.<module>` in the peers' environment."""
    if not PEERS_PYTHON.exists():
        sys.exit(f"{PEERS_PYTHON} does not exist; run `make .venv-peers/has-peers`")
    return [str(PEERS_PYTHON), "-m", f"benchmarks.peers.{module}", *map(str, arguments)]
