"""Boards behind a serial line, for `--port`."""
