#!/usr/bin/env python3
"""Checks that a build opens what the last release wrote, and keeps that release's commands and flags.

Usage: tests/golden/check_release.py STALLSCOPE
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

RELEASE = "dce5b18566ad5d7dce7ea85affa79110920819e4"
CHECKOUT = Path(__file__).resolve().parents[2]
# Sentences are for people, and the changelog says when fingerprints change.
FREE_TO_CHANGE = {"fingerprint", "summary", "evidence", "advice"}
SCENARIOS = ["starved-reader", "amd-ring-timeout", "hexagon-crash"]
LOG = b"[ 87.854609] amdgpu 0000:45:00.0: amdgpu: ring gfx_0.0.0 timeout, signaled seq=9261, emitted seq=9264\n"


def build_release():
    source = CHECKOUT / "target/released" / RELEASE
    if not source.exists():
        source.mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    command = ["cargo", "build", "--locked", "--package", "stallscope", "--target-dir", source / "target"]
    subprocess.run(command, cwd=source, check=True)
    return source / "target/debug/stallscope"


def ask(tool, *arguments):
    return json.loads(subprocess.check_output([tool, *arguments, "--json"]))


def wait_for(what, get):
    deadline = time.monotonic() + 60
    while not (value := get()):
        assert time.monotonic() < deadline, f"no {what}"
        time.sleep(0.1)
    return value


@contextlib.contextmanager
def running(command, log):
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def analyzer(tool, directory):
    log = directory.with_suffix(".log")
    with running([tool, "serve", "--listen", "127.0.0.1:0", "--dir", directory], log):
        yield wait_for("analyzer", lambda: re.search(r"listening on (\S+)\n", log.read_text()))[1]


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
        return json.load(answer)


def send(tool, recordings, url):
    """Has an agent with no device send a directory, and gives the analyzer's incidents."""
    config, sysroot = recordings.with_suffix(".toml"), recordings.with_suffix(".empty")
    config.write_text(f"[uplink]\nurl = '{url}'\nhost = 'node/1'\npod = 'rack1'\n")
    sysroot.mkdir(exist_ok=True)
    command = [tool, "agent", "--config", config, "--dir", recordings, "--sysroot", sysroot]
    with running(command, recordings.with_suffix(".log")):
        return wait_for("incident", lambda: [it for it in get(f"{url}/api/incidents") if it["complete"]])


def assert_keeps(old, new, where):
    """Every field of the old answer is in the new one, with the same value if it had one."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where} has lost {key}"
            if key not in FREE_TO_CHANGE:
                assert_keeps(value, new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), f"{where}: {old} became {new}"
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_keeps(*pair, f"{where}[{index}]")
    elif old is not None:
        assert old == new, f"{where}: {old!r} became {new!r}"


def check_file(old, new, path):
    assert_keeps(ask(old, "verify", path), ask(new, "verify", path), path.name)
    before, after = ask(old, "explain", path), ask(new, "explain", path)
    assert before["findings"], path
    assert_keeps({key: before[key] for key in ["state", "findings", "devices"]}, after, path.name)


def check_flags(old, new):
    def help_of(tool, *command):
        return subprocess.check_output([tool, *command, "--help"], text=True)

    commands = [name for name in re.findall(r"^  ([a-z]+)  ", help_of(old), re.MULTILINE) if name != "help"]
    assert "explain" in commands
    for command in commands:
        before, after = (set(re.findall(r"--[a-z][a-z-]+", help_of(tool, command))) for tool in [old, new])
        assert before <= after, f"{command} has lost {before - after}"


def check(old, new, scratch):
    check_flags(old, new)
    for scenario in SCENARIOS:
        recordings = scratch / scenario
        subprocess.run([old, "demo", scenario, "--dir", recordings], check=True, capture_output=True)
        incident = next(recordings.glob("incidents/*.stall"))
        check_file(old, new, incident)
        for options in [[], ["--redact"]]:
            bundle = scratch / f"{scenario}{len(options)}.tar.gz"
            subprocess.run([old, "bundle", incident, "-o", bundle, *options], check=True, capture_output=True)
            check_file(old, new, bundle)
    subprocess.run([old, "import", "-", "-o", scratch / "log.stall"], input=LOG, check=True, capture_output=True)
    check_file(old, new, scratch / "log.stall")

    recordings, fleet = scratch / SCENARIOS[0], scratch / "fleet"
    with analyzer(old, fleet) as url:
        incidents = send(old, recordings, url)
    with analyzer(new, fleet) as url:
        assert_keeps(incidents, get(f"{url}/api/incidents"), "the analyzer's incidents")
    # A fleet is upgraded one host at a time.
    for number, (agent, server) in enumerate([(old, new), (new, old)]):
        with analyzer(server, scratch / f"mixed{number}") as url:
            assert send(agent, recordings, url)[0]["id"] == incidents[0]["id"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        check(build_release(), Path(sys.argv[1]).resolve(), Path(directory))
    print(f"what {RELEASE[:7]} wrote opens whole")
