"""Changing and stopping a job while it runs."""
