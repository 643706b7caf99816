"""Fuzzes the parsers with atheris, one after another: python scripts/fuzz.py [PARSER ...] [--seconds N]

An input that gives anything but data or one of our errors is kept in --out. `--replay FILE` runs it again.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

# Only the parsers, so that coverage leads the fuzzer into them.
with atheris.instrument_imports(include=["streamer"], exclude=["streamer.kernels"], enable_loader_override=False):
    from tests.support import mutation


def fuzz(name: str, seconds: int, out: Path) -> None:
    """libFuzzer ends the process."""
    case = mutation.CASES[name]()
    mutation.write_neighbours()
    os.mkdir("inputs")
    Path("inputs/seed").write_bytes(case.data)
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=3000", "-max_len=6000"]
    atheris.Setup(
        [sys.argv[0], "inputs", f"-artifact_prefix={out / name}-", "-verbosity=0", *limits, "-print_final_stats=1"],
        lambda data: mutation.check(case, data, load=False),
    )
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*", metavar="PARSER", help=f"by default all: {', '.join(mutation.CASES)}")
    parser.add_argument("--seconds", type=int, default=120, help="for each parser")
    parser.add_argument("--out", type=Path, default=Path(tempfile.gettempdir(), "streamer-fuzz"))
    parser.add_argument("--replay", type=Path, metavar="FILE", help="an input that was kept for the one PARSER")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parsers) - set(mutation.CASES):
        parser.error(f"no such parser: {', '.join(unknown)}")
    if options.replay and len(options.parsers) != 1:
        parser.error("--replay needs one PARSER")
    if options.child:
        fuzz(options.parsers[0], options.seconds, options.out)
    if options.replay:
        data = options.replay.read_bytes()
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            mutation.write_neighbours()
            print("data" if mutation.check(mutation.CASES[options.parsers[0]](), data) else "refused")
        return

    options.out.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in options.parsers or mutation.CASES:
        print(f"== {name}", flush=True)
        arguments = [name, "--child", f"--seconds={options.seconds}", f"--out={options.out.resolve()}"]
        with tempfile.TemporaryDirectory() as folder:
            if subprocess.run([sys.executable, Path(__file__).resolve(), *arguments], cwd=folder).returncode:
                failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}; the inputs are in {options.out}" if failed else None)


if __name__ == "__main__":
    main()
