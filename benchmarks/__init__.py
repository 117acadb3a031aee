"""Each benchmark prints ratios measured in one run. See docs/benchmarks.md."""
