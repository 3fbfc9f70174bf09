import signal

import pytest
from launching import Job

from hws.messages import secrets

# A shell has its background jobs ignore Ctrl-C, which the programs that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_secrets_noted(monkeypatch):
    """What is noted holds for the process, and would reach into later tests."""
    monkeypatch.setattr(secrets, "_known", secrets._Known())


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)
