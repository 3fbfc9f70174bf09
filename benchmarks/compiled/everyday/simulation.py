# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs
import math
import random

import numpy as np

import hws


class RandomWalk(hws.Filter):
    def process(self, port, run):
        rng = random.Random(run["seed"])
        x = steps = 0
        while abs(x) < 5 and steps < 100:
            x += rng.gauss(0, 1)
            steps += 1
        self.send({"seed": run["seed"], "steps": steps})


class Epidemic(hws.Filter):
    def process(self, port, run):
        s, i, r = 0.99, 0.01, 0
        peak = (i, 0)
        for day in range(100):
            infections, recoveries = run["rate"] * s * i, 0.1 * i
            s, i, r = s - infections, i + infections - recoveries, r + recoveries
            peak = max(peak, (i, day))
        self.send({"rate": run["rate"], "peak": peak[0], "day": peak[1], "recovered": r})


class Pendulum(hws.Filter):
    def process(self, port, run):
        def slope(state):
            return [state[1], -math.sin(state[0]) - run["rate"] * state[1]]

        state, dt = [run["x"], 0.0], 0.1
        for _ in range(30):
            middle = [y + dt / 2 * k for y, k in zip(state, slope(state), strict=True)]
            state = [y + dt * k for y, k in zip(state, slope(middle), strict=True)]
        self.send(tuple(state))


class Orbit(hws.Filter):
    def process(self, port, run):
        position, velocity = np.array([1.0 + abs(run["x"]), 0.0]), np.array([0.0, 0.8])
        for _ in range(10):
            velocity -= 0.01 * position / np.linalg.norm(position) ** 3
            position += 0.01 * velocity
        self.send({"x": float(position[0]), "y": float(position[1])})


class Queue(hws.Filter):
    def start(self):
        self.clock, self.free_at = 0, [0] * 3

    def process(self, port, job):
        self.clock += job["rate"]
        server = self.free_at.index(min(self.free_at))
        wait = max(self.free_at[server] - self.clock, 0)
        self.free_at[server] = self.clock + wait + abs(job["x"])
        self.send({"job": job["seed"], "server": server, "wait": wait})


class Ising(hws.Filter):
    def start(self):
        self.rng = np.random.default_rng(1)
        self.spins = self.rng.choice([-1, 1], size=(32, 32))

    def process(self, port, run):
        n = len(self.spins)
        for _ in range(5):
            i, j = self.rng.integers(n), self.rng.integers(n)
            around = sum(self.spins[(i + di) % n, (j + dj) % n] for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)))
            change = 2 * self.spins[i, j] * around
            if change <= 0 or self.rng.random() < math.exp(-change * run["rate"]):
                self.spins[i, j] *= -1

    def finish(self):
        self.send(self.spins.tolist())
