"""An agent process for fault tests. It spools each JSON file of a directory, then deletes it."""

import json
import os
import sys
from pathlib import Path

from edge_agent.agent import open_agent

if __name__ == "__main__":
    input_directory = Path(sys.argv[1])
    with open_agent(os.environ["HUBBUB_MQTT"], input_directory / "spool.sqlite") as agent:
        while True:
            for path in sorted(input_directory.glob("*.json")):
                agent.add_samples(json.loads(path.read_text()))
                path.unlink()
            agent.poll_connection(0.02)
            is_input_closed = (input_directory / "no-more").exists()
            if (
                not agent.has_backlog
                and is_input_closed
                and not any(input_directory.glob("*.json"))
            ):
                break
