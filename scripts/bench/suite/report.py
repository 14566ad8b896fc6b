"""Prints results and keeps them, one JSON object a line."""

import json
import os
import platform
import subprocess
import sys
import time

import psutil

from harness.process import ROOT


def say(text):
    print(f"# {text}", flush=True)


def publish(result, options):
    """Lists, such as series over time, go only to the file."""
    facts = {key: value for key, value in result.items() if key not in ("system", "workload")}
    print(f"{result['system']} {result['workload']}: {_line(facts)}", flush=True)
    for key, value in facts.items():
        if isinstance(value, dict):
            print(f"    {key}: {_line(value)}", flush=True)
    commit = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True)
    setting = {
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "command": sys.argv[1:],
        "commit": commit.stdout.decode().strip(),
        "machine": platform.machine(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "python": platform.python_version(),
    }
    with options.results.open("a") as file:
        print(json.dumps(result | {"setting": setting}), file=file)


def _line(facts):
    return "  ".join(f"{key}={_text(v)}" for key, v in facts.items() if not isinstance(v, dict | list))


def _text(value):
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
