"""Records made up for the tests of what reads them."""

import datetime
import itertools
import json
from pathlib import Path

_CLOCK = itertools.count()


def job(case="toy.a", latency=10.0, *, sku="box", dispatches=3, **fields):
    """A record that passed, later than every one made before it."""
    time = datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=next(_CLOCK))
    metrics = {
        "dispatches": {"value": dispatches, "unit": "count"},
        "binary_size": {"value": 2048, "unit": "B"},
    }
    if latency is not None:
        metrics["latency"] = {"value": latency, "unit": "ms", "samples": [latency] * 5}
    return {
        "format": 1,
        "case": case,
        "device": "cpu",
        "variant": "default",
        "outcome": "pass",
        "stage": "measure",
        "message": "",
        "metrics": metrics,
        "checks": [{"name": "allclose", "error": 0.002, "limit": 0.01, "passed": True}],
        "time": time.isoformat(),
        "run": f"{time:%Y%m%dT%H%M%S}Z-0",
        "workload": f"workload of {case}",
        "machine": {"sku": sku},
        **fields,
    }


def wrong(case="toy.wrong", message="output 0 is off.", **fields):
    checks = [{"name": "allclose", "error": 0.5, "limit": 0.01, "passed": False}]
    fields = {"outcome": "fail", "stage": "check", "checks": checks, **fields}
    return job(case, None, message=message, **fields)


def comparison(case="toy.a", verdict="slower", **fields):
    return {
        "format": 1,
        "kind": "comparison",
        "case": case,
        "device": "cpu",
        "verdict": verdict,
        "ratio": 1.5,
        "interval": [1.4, 1.6],
        "message": "",
        "base": {"label": "old", "latency_ms": 2.0},
        "head": {"label": "new", "latency_ms": 3.0},
        "dispatches": [{"base": "matmul_0", "head": "matmul_1", "base_ms": 1.0, "head_ms": 1.9}],
        "unexplained_ms": 0.1,
        **fields,
    }


def save(name, *records):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def runs(*records, folder="data/history"):
    """A history in which each record is a run."""
    return [save(f"{folder}/{record['run']}.jsonl", record) for record in records]


def timed(milliseconds):
    """A script for `support.build_folder`: a benchmark tool that reports this time."""
    row = {"run_type": "iteration", "real_time": milliseconds, "time_unit": "ms"}
    return f"""case "$*" in *--function*) echo '{json.dumps({"benchmarks": [row]})}'; exit;; esac"""
