"""What a rank knows of the job's sources that may have no end."""


class EndlessSources:
    def __init__(self) -> None:
        #: True once `ctl stop` has asked them to end.
        self.must_end = False
        #: True while the last vote found none running, on any rank.
        self.have_ended = False

    def request_end(self) -> None:
        self.must_end = True

    def note_count(self, running: int) -> bool:
        """Takes their count from a vote. True if the last of them has just ended."""
        had_ended, self.have_ended = self.have_ended, not running
        return self.have_ended and not had_ended
