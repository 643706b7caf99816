"""NVRTC compiles the kernels with no GPU at hand."""

import re
from dataclasses import replace

import pytest

from streamer.kernels import GatherSpec
from streamer.kernels.cuda import THREADS
from streamer.kernels.cuda.gather import gather_constants
from streamer.kernels.cuda.source import COMPILER_OPTIONS, specialise

nvrtc = pytest.importorskip("cupy", reason="compiling the CUDA kernels needs CuPy").cuda.nvrtc

PAPER = GatherSpec(
    stored="float32",
    output="float32",
    features=123,
    taps=15,
    first_tap=-7,
    dilation=1,
    zero_edges=False,
    channels_first=False,
    targets="one_hot",
    target_stored="int16",
    target_width=183,
    target_frames=15,
    first_target=-7,
    dropout=0.2,
    shuffle=True,
    seed=0,
)
VARIANTS = [
    *(
        {
            "stored": stored,
            "output": output,
            "features": 40,
            "targets": "frames",
            "target_stored": stored,
            "target_width": 40,
        }
        for stored in ("float32", "float16", "bfloat16")
        for output in ("float32", "float16", "bfloat16", "float64")
    ),
    {},
    {"targets": "index", "target_stored": "int32", "target_width": 1, "dropout": 0},
    {"targets": "none", "target_width": 0, "target_frames": 1, "features": 1, "taps": 1, "first_tap": 0},
    {
        "targets": "dense",
        "target_stored": "float32",
        "channels_first": True,
        "zero_edges": True,
        "dilation": 3,
        "shuffle": False,
    },
    {"features": 1024, "taps": 201},
    {"features": 16000, "taps": 1, "first_tap": 0, "output": "float16"},
]


def compile_for(source, architecture):
    """ptxas's report."""
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*COMPILER_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v"])
        assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")
        return nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("changes", VARIANTS, ids=lambda changes: "-".join(map(str, changes.values())))
def test_gather_compiles_and_keeps_its_arrays_in_registers(changes, architecture):
    report = compile_for(specialise("gather.cu", gather_constants(replace(PAPER, **changes))), architecture)
    ((stack, spilled),) = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", report)
    # The cap on registers may spill a few words. Any stack beyond those is an array.
    assert int(stack) <= -(-int(spilled) // 8) * 8 <= 64


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_loading_compiles(architecture):
    assert compile_for(specialise("loading.cu", {"THREADS": THREADS}), architecture).count("entry function") == 7
