"""Writes an analysis as a Markdown or HTML file to attach to a bug report, redacted if asked."""
