#!/usr/bin/env python3
"""`disasm` and `lint` beside `llvm-objdump -d` on a million instructions, and `trace` on branchy code.

Needs clang-19, llvm-19, GNU time and `cargo build --release`. Times are the best of three runs. It prints rows of
the table in docs/internals/performance.md.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STALLSCOPE = ROOT / "target/release/stallscope"
INSTRUCTIONS = 1_000_000
LEAST_SPEEDUP = 3
GUARDED_LOADS = 10_000
MOST_TRACE_SECONDS, MOST_TRACE_MEBIBYTES = 2, 200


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


def build_branchy(loads, folder):
    """One kernel in which each load has a condition of its own. Returns the object and its number of instructions."""
    source, result = folder / "branchy.cl", folder / "branchy.o"
    body = "".join(f"if (i + {n * 64} < count) sum = sum * 3 + in[i + {n * 64}];\n" for n in range(loads))
    source.write_text(
        "kernel void branchy(global const float *in, global float *out, int count) {\n"
        f"int i = __builtin_amdgcn_workitem_id_x(); float sum = 0;\n{body}out[i] = sum; }}"
    )
    flags = ["-nogpulib", "-O1", "-target", "amdgcn-amd-amdhsa", "-mcpu=gfx900"]
    subprocess.check_call(["clang-19", *flags, "-c", source, "-o", result])
    return result, subprocess.check_output(["llvm-objdump-19", "-d", result], text=True).count("\n\t")


def measure(*command):
    """The seconds that passed, the CPU's seconds, and peak mebibytes."""
    runs = []
    for _ in range(3):
        timed = ["time", "--quiet", "--format=%e %U %S %M", *command]
        ended = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
        if ended.returncode not in (0, 3):
            sys.exit(f"{command} failed: {ended.stderr}")
        elapsed, user, system, kibibytes = map(float, ended.stderr.split()[-4:])
        runs.append((elapsed, user + system, kibibytes / 1024))
    return min(runs)


def told(usage):
    return "{:.2f} s, CPU {:.2f} s, in {:.0f} MiB".format(*usage)


def print_row(what, measured, target, is_met, beside):
    print(f"| {what} | {measured} | {target}{'' if is_met else ': **missed**'} | {beside} |")
    return is_met


def main():
    met = []
    with tempfile.TemporaryDirectory() as folder:
        for cpu in ("gfx900", "gfx1100"):
            large, count = build_object(cpu, Path(folder))
            theirs = measure("llvm-objdump-19", "-d", large)
            for command in ("disasm", "disasm --json", "lint"):
                ours = measure(STALLSCOPE, *command.split(), large)
                what = f"`{command}` of {count / 1e6:.1f} million {cpu} instructions, speed over `llvm-objdump -d`"
                speedup, beside = theirs[0] / ours[0], f"{told(ours)}; LLVM {told(theirs)}"
                met.append(print_row(what, f"{speedup:.2f}×", f"≥ {LEAST_SPEEDUP}×", speedup >= LEAST_SPEEDUP, beside))
        for loads in (GUARDED_LOADS // 10, GUARDED_LOADS):
            branchy, count = build_branchy(loads, Path(folder))
            ours = measure(STALLSCOPE, "trace", "--json", branchy)
            is_met = ours[0] <= MOST_TRACE_SECONDS and ours[2] <= MOST_TRACE_MEBIBYTES
            target = f"≤ {MOST_TRACE_SECONDS} s and {MOST_TRACE_MEBIBYTES} MiB"
            what = f"`trace` of {count:,} instructions with {loads:,} guarded loads"
            met.append(print_row(what, told(ours), target, is_met, ""))
    if not all(met):
        sys.exit("a target is missed")


if __name__ == "__main__":
    main()
