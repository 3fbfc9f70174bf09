"""Decides how a workflow will run, and holds that for the filters of each process."""
