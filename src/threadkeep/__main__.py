"""Runs the command as `python -m threadkeep`."""

from threadkeep._cli import main

main()
