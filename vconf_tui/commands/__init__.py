"""Subcommands. Each imports the engine inside its body, so that --help stays quick."""
