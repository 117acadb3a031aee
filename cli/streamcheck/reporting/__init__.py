"""Writes a stream's findings as something to attach to a bug report."""
