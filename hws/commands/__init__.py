"""The commands of the command line. Each is a module with a `main(words)` that returns the exit status."""

#: For the help text. `run` is not among them, since it needs no name.
COMMANDS = {
    "help": "describe a format, a filter, a method or another part",
    "check": "validate a topology and show its placement",
    "graph": "draw a topology",
    "new": "copy an example to start from",
    "report": "write a run's report as one HTML file",
    "slurm": "print a batch script",
    "doctor": "check MPI, the launcher and the nodes",
    "ctl": "watch, change or stop a running job",
    "provenance": "query or export a workflow's provenance",
}
