"""All that hws knows of what its earlier releases stored: version 1 is hws 0.1, and version 2 is hws 0.2.

The engine and the filters know only today's forms, and never import this package. It is loaded by name when an old
checkpoint is opened. `states` brings the state of each filter and part to today's form, by the upgrades in the other
modules, and `classes` lists the classes that only old pickles name.
"""
