"""Drivers build and call someone else's parser as their server does.

They run in the worker. Each imports its engine inside functions, so that importing this package
needs nothing, and all must run on Python 3.10, the oldest that the engines support.
"""
