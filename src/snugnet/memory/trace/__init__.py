"""Traces: lists of buffers in MiniMalloc's CSV format."""
