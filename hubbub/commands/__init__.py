"""One module for each subcommand. Slow imports are lazy, because `--help` loads every module."""
