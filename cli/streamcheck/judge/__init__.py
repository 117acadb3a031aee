"""Lines a stream's three layers up and accounts for every character. No I/O.

tokens ─ generation ─▶ text and steps ─ truth ─▶ spans ─ align ─▶ account ─ rules ─▶ findings
"""
