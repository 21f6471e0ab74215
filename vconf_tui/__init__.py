"""The command line and the console: they draw snapshots and send commands."""
