"""Learns a model's family from its chat template, and proves what it learned.

A chat template says how the model's earlier replies were written, and so how it writes new ones.
Conversations are rendered in which every part of the reply is a word that occurs nowhere else.
Whatever stands between those words is markup. Comparing conversations that differ in one thing,
such as one call against two, shows which part of the markup does what.

1. `sandbox.py` renders the template in another process. A server can do the rendering instead.
2. `probes.py` builds the conversations, and finds the shape of message that the template reads.
3. `turns.py` finds the prompt and the end of a turn, `thinking.py` the reasoning and its switch,
   `arguments.py` the syntax of a call's arguments, and `calls.py` the markup around them.
   They compare text with `markup.py`, which never splits a marker.
4. `learn.py` puts the family together.
5. `proof.py` renders other conversations, and has the reference parser read them back.

These steps are heuristics, and the proof is what makes them safe: a wrong guess fails it.
"""
