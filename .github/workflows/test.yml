# The quick checks. `.ci/run` also runs the tests that need real engines, which take about 17 GB.
name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.x"] # The oldest that is supported, and the newest release.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        run: |
          sudo apt-get update && sudo apt-get install --yes tmux
          pip install uv
          uv sync --python "$(command -v python)"
      - name: Lint
        run: |
          uv run ruff check .
          uv run ruff format --check .
          uv run lint-imports
      - name: Types
        run: uv run mypy
      - name: Tests
        run: uv run pytest
