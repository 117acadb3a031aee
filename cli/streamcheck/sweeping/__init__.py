"""Finds the schedules that break a parser, shrinks them, and writes them as tests."""
