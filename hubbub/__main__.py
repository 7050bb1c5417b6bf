"""The entry point of `python -m hubbub`, which runs the `hubbub` command."""

from hubbub.cli import main

main()
