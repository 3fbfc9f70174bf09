"""Reading the checkpoints of earlier releases: `version1` is for hws 0.1, and `version2` for hws 0.2.

These modules work on plain data, so that any layer may call them, and the rest of hws sees only today's form.
"""
