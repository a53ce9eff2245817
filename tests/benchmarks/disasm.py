#!/usr/bin/env python3
"""`stallscope disasm` beside `llvm-objdump -d`, on one object of a million instructions.

Needs clang-19, llvm-19 and `cargo build --release`. Times are CPU seconds, the best of three runs. It prints rows of
the table in docs/internals/performance.md.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STALLSCOPE = ROOT / "target/release/stallscope"
INSTRUCTIONS = 1_000_000
LEAST_SPEEDUP = 3


def build_object(cpu, folder):
    """The test kernels without their padding, repeated. Returns the object and its number of instructions."""
    kernels, code, source, result = (folder / name for name in ("kernels.o", "code.bin", "large.s", "large.o"))
    flags = ["-cl-std=CL2.0", "-nogpulib", "-O2", "-target", "amdgcn-amd-amdhsa", f"-DGENERATION={cpu[3:-2]}"]
    subprocess.check_call(
        ["clang-19", *flags, f"-mcpu={cpu}", "-c", ROOT / "tests/e2e/amdgpu/kernels/compute.cl", "-o", kernels]
    )
    listing = subprocess.check_output(["llvm-objdump-19", "-d", kernels], text=True)
    lines = re.findall(r"^\t(?!s_nop 0|s_code_end).*// \w+:((?: [0-9A-F]{8})+)", listing, re.MULTILINE)
    code.write_bytes(b"".join(bytes.fromhex(word)[::-1] for line in lines for word in line.split()))
    copies = -(-INSTRUCTIONS // len(lines))
    source.write_text("".join(f'.type f{n},@function\nf{n}:\n.incbin "{code}"\n' for n in range(copies)))
    subprocess.check_call(
        ["llvm-mc-19", "-triple=amdgcn-amd-amdhsa", f"-mcpu={cpu}", "-filetype=obj", source, "-o", result]
    )
    return result, copies * len(lines)


def measure(*command):
    """CPU seconds and peak mebibytes, which start from this script's own."""
    runs = []
    for _ in range(3):
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 3):
            sys.exit(f"{command} failed")
        runs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(runs)


def main():
    speedups = []
    for cpu in ("gfx900", "gfx1100"):
        with tempfile.TemporaryDirectory() as folder:
            large, count = build_object(cpu, Path(folder))
            baseline, their_memory = measure("llvm-objdump-19", "-d", large)
            for command in ("disasm", "disasm --json", "lint"):
                seconds, memory = measure(STALLSCOPE, *command.split(), large)
                speedup, target = baseline / seconds, ""
                if command == "disasm":
                    speedups.append(speedup)
                    target = f"≥ {LEAST_SPEEDUP}×" + (": **missed**" if speedup < LEAST_SPEEDUP else "")
                what = f"`{command}` of {count / 1e6:.1f} million {cpu} instructions, speed over `llvm-objdump -d`"
                beside = f"{seconds:.2f} s in {memory:.0f} MiB; LLVM {baseline:.2f} s in {their_memory:.0f} MiB"
                print(f"| {what} | {speedup:.2f}× | {target} | {beside} |")
    if min(speedups) < LEAST_SPEEDUP:
        sys.exit(f"disasm is less than {LEAST_SPEEDUP} times as fast")


if __name__ == "__main__":
    main()
