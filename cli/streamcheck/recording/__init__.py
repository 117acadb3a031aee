"""The recording: versioned JSON lines, described in docs/recording-format.md."""
