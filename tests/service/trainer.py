"""A process that runs each line of its input, and prints the result."""

import multiprocessing
import os
import signal
import sys
import time
import zlib
from pathlib import Path

import streamer
from tests.support.helpers import as_pair, host


def digest(store, **options):
    """Of one epoch's batches."""
    value = 0
    for batch in streamer.Loader(store, window=5, batch_size=4096, **options):
        for array in as_pair(batch):
            value = zlib.crc32(host(array).tobytes(), value)
    return value


def fork_sleeper():
    if not (pid := os.fork()):
        sys.stdin.read()  # until the test closes it
        os._exit(0)
    return pid


def attach_and_kill(name, rounds, at_once=1):
    """Forks children that attach, and kills them. Returns how many had attached."""

    def start():
        answer, out = os.pipe()
        if not (pid := os.fork()):
            try:
                with streamer.attach(name):
                    os.write(out, b"!")
                    time.sleep(600)
            finally:
                os._exit(1)
        os.close(out)
        return pid, answer

    running, attached = [], 0
    for number in range(rounds + at_once):
        if number >= at_once:
            pid, answer = running.pop(0)
            attached += os.read(answer, 1) == b"!"
            os.close(answer)
            os.kill(pid, signal.SIGKILL)
        if number < rounds:
            running.append(start())
    try:
        while True:
            os.wait()
    except ChildProcessError:
        return attached


def in_children(count, attach, work, measure):
    """Each forked child's `work(store)`, and its `measure()` while all are attached."""
    context = multiprocessing.get_context("fork")
    results, together = context.SimpleQueue(), context.Barrier(count, timeout=100)

    def child():
        with attach() as store:
            result = work(store)
            together.wait()
            results.put((result, measure()))
            together.wait()

    children = [context.Process(target=child) for _ in range(count)]
    for process in children:
        process.start()
    for process in children:
        process.join()
    return [results.get() for process in children if process.exitcode == 0]


def own_share_of_shared_files():
    """Bytes, with each page divided among the processes that map it."""
    total, inside = 0, False
    for line in Path("/proc/self/smaps").read_text().splitlines():
        key, *values = line.split()
        if not key.endswith(":"):
            inside = "memfd:streamer" in line
        elif inside and key == "Pss:":
            total += int(values[0]) << 10
    return total


def main():
    names = dict(globals())
    for line in sys.stdin:
        try:
            code = compile(line, "the test", "eval")
        except SyntaxError:
            code = compile(line, "the test", "exec")
        try:
            result = eval(code, names)
        except streamer.StreamerError as error:
            result = f"{type(error).__name__}: {error}"
        print(ascii(result), flush=True)


if __name__ == "__main__":
    main()
