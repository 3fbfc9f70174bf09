"""Deciding by content whether an earlier result still holds, and keeping results for that."""

from hws.topology.launch import loading

if (_launch := loading.get()) and _launch.checkpoint:  # The rest of the workflow's file is about to run.
    from hws.workflow.reuse import watching

    watching.watcher().begin(is_in_rank=True)
