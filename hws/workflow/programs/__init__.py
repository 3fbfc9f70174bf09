"""The kinds of program that an activity can have, and the processes that they run in."""
