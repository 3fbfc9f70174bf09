"""`enumerate` never gives an id twice, however its filter is rescaled."""

import signal

from launching import ranks_of, wait, wait_for

JOB = """
import hws

class Numbers(hws.Filter):
    endless = True
    resume = "attributes"
    def generate(self):
        while True:
            yield from range(7)
            yield hws.Wait(0.01)

class Pass(hws.Filter):
    def process(self, port, record):
        self.send(record)

topology = hws.Topology("ids")
topology.filter("numbers", Numbers)
topology.filter("pass", Pass, instances=2)
topology.stream("numbers", "pass", route="round-robin", decoders=["enumerate"])
topology.write("pass", "ids.txt", encoders=["enumerate"])
"""


def test_ids_stay_unique_over_rescales_and_a_resume(job):
    job.write("job.py", JOB)
    output = job.folder / "ids.txt"

    def wait_for_more():
        size = output.stat().st_size if output.exists() else 0
        wait_for(lambda: output.exists() and output.stat().st_size > size + 200)

    for ranks, counts, status in [(2, [3, 1], 75), (3, [4], 0)]:
        process = job.start("job.py", f"--run-dir=run{ranks}", "--checkpoint=saved", "--quiet", ranks=ranks)
        try:
            wait_for_more()
            for count in counts:
                job.run("ctl", f"run{ranks}", "rescale", "pass", count)
                wait_for_more()
            if status:
                ranks_of(process)[0].send_signal(signal.SIGUSR1)
            else:
                job.run("ctl", f"run{ranks}", "stop")
        except BaseException:
            process.terminate()
            raise
        finally:
            done = wait(process, 60)
        assert done.returncode == status, done.stderr
    encoded, decoded, _ = zip(*map(str.split, job.lines("ids.txt")), strict=True)
    assert len(set(encoded)) == len(set(decoded)) == len(decoded) > 50
