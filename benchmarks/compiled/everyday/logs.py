# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs
import json
from collections import defaultdict
from datetime import timedelta
from decimal import Decimal

import hws


class AccessLog(hws.Filter):
    def process(self, port, entry):
        try:
            method, target, _ = entry["request"].split(" ")
        except ValueError:
            return
        path, _, query = target.partition("?")
        self.send({"method": method.lower(), "path": path.rstrip("/") or "/", "has_query": bool(query)})


class Sessions(hws.Filter):
    def start(self):
        self.open, self.timeout = {}, timedelta(minutes=5)

    def process(self, port, entry):
        user, now = entry["user"], entry["time"]
        session = self.open.get(user)
        if session and now - session["last"] > self.timeout:
            self.send({"user": user, "hits": session["hits"], "length": session["last"] - session["first"]})
            session = None
        if session is None:
            self.open[user] = {"first": now, "last": now, "hits": 1}
        else:
            session["last"] = now
            session["hits"] += 1


class Billing(hws.Filter):
    def start(self):
        self.owed = defaultdict(Decimal)

    def process(self, port, entry):
        if entry["status"] < 400 and entry["price"] > 0:
            self.owed[entry["user"]] += entry["price"]

    def finish(self):
        self.send(dict(self.owed))


class SlowInOfficeHours(hws.Filter):
    def process(self, port, entry):
        when = entry["time"]
        if when.weekday() < 5 and 9 <= when.hour < 17 and entry["ms"] > 300:
            self.send(f"{when:%Y-%m-%d %H:%M} {entry['user']} {entry['ms']:.0f} ms")


class Details(hws.Filter):
    def process(self, port, entry):
        if entry["status"] >= 500:
            details = json.loads(entry["details"])
            self.send({"user": entry["user"], "host": details["host"], "retries": details.get("retries", 0)})


class Anomalies(hws.Filter):
    def start(self):
        self.stats = {}

    def process(self, port, entry):
        n, mean, m2 = self.stats.get(entry["user"], (0, 0, 0))
        if n > 10 and abs(entry["ms"] - mean) > 3 * (m2 / (n - 1)) ** 0.5:
            self.send(entry)
        delta = entry["ms"] - mean
        mean += delta / (n + 1)
        self.stats[entry["user"]] = (n + 1, mean, m2 + delta * (entry["ms"] - mean))
