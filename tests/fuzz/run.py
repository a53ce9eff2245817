#!/usr/bin/env python3
"""Fuzzes each parser for a set amount of CPU time, and prints what each got. Exits with 1 if anything was found.

Work is kept in target/fuzz, so a run that is stopped goes on where it was; remove that folder to start again.
Needs a nightly toolchain, a C++ compiler, and what seeds.py needs.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import seeds

HERE = Path(__file__).resolve().parent
WORK = seeds.ROOT / "target/fuzz"
PROGRAM = WORK / "build/release/parsers"
MEMORY_MIB = 1024
SECONDS_AN_INPUT = 60
# What cargo-fuzz passes with `--sanitizer none`, but only for our own code, which makes the importers much faster.
COVERAGE = ["-Cpasses=sancov-module", "-Cllvm-args=-sanitizer-coverage-level=4"] + [
    f"-Cllvm-args=-sanitizer-coverage-{kind}" for kind in ("inline-8bit-counters", "pc-table", "trace-compares")
]
OURS = ["fuzz", "protocol", "model", "isa", "analysis"]


def build() -> None:
    command = ["cargo", "+nightly", "build", "--release", "-Zprofile-rustflags", "--target-dir", str(WORK / "build")]
    for crate in OURS:
        command += ["--config", f"profile.release.package.stallscope-{crate}.rustflags={json.dumps(COVERAGE)}"]
    subprocess.run(command, cwd=HERE, check=True)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def fuzz(name: str, seconds: float, seed: int) -> dict[str, float]:
    """Runs until the target has had its time in all, or finds something."""
    folder = WORK / name
    ledger, log, findings = folder / "spent.json", folder / "log", folder / "findings"
    spent = json.loads(ledger.read_text()) if ledger.exists() else {"seconds": 0.0, "inputs": 0, "edges": 0}
    if spent["seconds"] >= seconds:
        return spent
    findings.mkdir(parents=True, exist_ok=True)
    longest = seeds.write(name, folder)
    options = {
        "seed": seed + spent["inputs"],
        "max_len": longest,
        "dict": folder / "words",
        "rss_limit_mb": MEMORY_MIB,
        "timeout": SECONDS_AN_INPUT,
        "artifact_prefix": f"{findings}/",
        "print_final_stats": 1,
    }
    command = [str(PROGRAM), *(f"-{key}={value}" for key, value in options.items()), str(folder / "corpus")]
    with log.open("w") as output:
        child = subprocess.Popen(command, env={**os.environ, "FUZZ_TARGET": name}, stderr=output)
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        if spent["seconds"] + cpu_seconds(child.pid) >= seconds:
            os.kill(child.pid, signal.SIGUSR1)
        time.sleep(1)
    said = log.read_text(errors="replace")
    spent["seconds"] += ended[2].ru_utime + ended[2].ru_stime
    spent["inputs"] += sum(map(int, re.findall(r"number_of_executed_units: (\d+)", said)))
    spent["edges"] = max(map(int, re.findall(r" cov: (\d+)", said)), default=spent["edges"])
    ledger.write_text(json.dumps(spent))
    return spent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(seeds.TARGETS)}; all by default")
    parser.add_argument("--minutes", type=float, default=10, help="of CPU time for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-build", action="store_true", help="use the program as it was last built")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(seeds.TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    if not arguments.no_build:
        build()
    is_clean = True
    for name in arguments.targets or seeds.TARGETS:
        spent = fuzz(name, 60 * arguments.minutes, arguments.seed)
        print(f"{name}: {spent['seconds']:.0f} s of CPU, {spent['inputs']} inputs, {spent['edges']} edges", flush=True)
        if spent["seconds"] < 60 * arguments.minutes:
            print(f"{name}: stopped early; see {WORK / name / 'log'}", flush=True)
            is_clean = False
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
