"""The reference parser: one incremental machine, driven by a family's definition."""
