"""Checkpoints and the reuse of a workflow's results, for the code of a script."""

SUMMING = """
    import dataclasses, random, signal
    FACTOR = {factor}
    total = 0

    @dataclasses.dataclass
    class Step:
        value: int

    class Sum(hws.Filter):
        def start(self):
            self.steps = []
            random.seed(1)
        def process(self, port, number):
            global total
            total += FACTOR * number
            self.steps.append(Step(random.random()))
            if number == 5 and not os.path.exists("stopped"):
                open("stopped", "w").close()
                os.kill(int(os.environ["CALLER"]), signal.SIGINT)
            time.sleep(0 if os.path.exists("resuming") else 0.02)
        def finish(self):
            returns.hand_back((total, self.steps))

    os.environ["CALLER"] = str(os.getpid())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    def run(ranks, **options):
        return hws.run(topology_of(range(3000), Sum, instances=1), ranks=ranks, checkpoint="saved", **options)
"""


def test_unchanged_code_resumes_with_its_globals_and_changed_code_is_refused(script):
    script.run(
        SUMMING.format(factor=2)
        + """
    try:
        run(2)
    except KeyboardInterrupt:
        open("resuming", "w").close()
    """
    )
    script.run(
        "\n    # The lines move, and the script has more to it.\n"
        + SUMMING.format(factor=3)
        + """
    try:
        run(1)
        sys.exit("it was not refused")
    except hws.TopologyError as error:
        assert "the code in Sum (or a value that it uses) has changed" in str(error), error
    FACTOR = 2
    done = run(1)
    random.seed(1)
    assert done.counters["resumed"] and total == 0
    assert done.returned == [(2 * sum(range(3000)), [Step(random.random()) for _ in range(3000)])]
    """
    )


def test_a_workflow_reuses_only_what_unchanged_code_has_made(script):
    done = script.run(
        """
        from hws.workflow import Workflow
        OFFSET = 0

        def shift(row):
            print("computed")
            return {"y": row["x"] * workflow.params["scale"] + OFFSET}

        workflow = Workflow("shifts", {"scale": 1, "count": 2})
        workflow.sweep("xs", x=range(workflow.params["count"])).map(shift).save("out.csv")

        def run(ranks=1, **params):
            print("run")
            hws.run(workflow, ranks=ranks, params=params, checkpoint="store", quiet=True)
            return sorted(line.split(",")[-1] for line in open("out.csv").read().split()[1:])

        def seccomp_state():
            return [line for line in open("/proc/self/status") if line.startswith(("Seccomp", "NoNewPrivs"))]

        unwatched = seccomp_state()
        assert run(2) == run() == ["0", "1"]
        OFFSET = 5
        assert run() == ["5", "6"] and run(scale=3) == ["5", "8"] and workflow.params["scale"] == 1
        try:
            run(count=3)
        except hws.TopologyError as error:
            print(error)
        assert seccomp_state() == unwatched
        """
    )
    assert [run.count("computed") for run in done.stdout.split("run\n")[1:]] == [2, 0, 2, 2, 0]
    assert 'the param "count" was read while the workflow was built' in done.stdout


def test_a_checkpoint_of_a_topology_does_not_start_a_workflow_s_tracer(script):
    script.run("""
    import sys
    flow = hws.Topology().items([1]).map(lambda _: "hws.workflow" in sys.modules)
    assert flow.collect(ranks=2, checkpoint="saved") == [False]
    """)
