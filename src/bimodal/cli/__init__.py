"""The command line. Heavy libraries load inside the commands, so that help is instant."""

from bimodal.cli.commands import main

__all__ = ["main"]
