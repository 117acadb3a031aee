"""The one model inside: what every dialect and file form decodes to. No I/O."""
