"""Deciding by content whether an earlier result still holds, and keeping results for that."""
