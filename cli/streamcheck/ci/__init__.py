"""Results for CI systems: JUnit XML, GitHub's annotations, and baselines of known findings.

Each command turns its results into `Case`s (`cases.py`): `checks.py` does that for `check` and
`doctor`, and `parsers.py` for `sweep` and `diff`. `junit.py` and `github.py` write any list of
cases, so all the escaping is in those two. A failed case makes its command exit with 1.
"""
