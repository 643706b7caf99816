import signal
import subprocess
import sys

import h5py
import pytest

# As the library's loop does, this sum holds the interpreter and looks at no signal.
LOOPING = """
import itertools, signal, sys, h5py
from streamer.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
h5py.File = lambda *_: print("looping", flush=True) or sum(itertools.repeat(0))
sys.argv = ["streamer", "inspect", sys.argv[1]]
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_a_loop_in_the_library_and_the_file_is_named(tmp_path):
    with h5py.File(path := tmp_path / "f.h5", "w") as file:
        file["x"] = [1.0]
    arguments = [sys.executable, "-c", LOOPING, path]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "looping\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=10)[1] == f"reading {path}\n"
            assert process.returncode == -signal.SIGINT
        finally:
            process.kill()
