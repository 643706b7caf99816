"""NVRTC compiles the kernels with no GPU at hand, and compute-sanitizer watches them where there is one."""

import pytest

from streamer.engine.cuda.launching import KernelVariant, source_of
from streamer.engine.cuda.rows import holding_teams, summing_teams, variant_of
from tests.kernels.test_compilation import compile_for

KERNELS = {
    KernelVariant("elementwise.cu", "float32", (("FLAT", True), ("RUN", 0))): 10,
    KernelVariant("elementwise.cu", "float32", (("FLAT", False), ("RUN", 16))): 10,
    KernelVariant("long_rows.cu", "float32", (("STAGE", 8192), ("HELD", 16)), 1024): 1,
    KernelVariant("indexing.cu", "float64", (("STAGE", 4096), ("COPIES", 8), ("IGNORED", -100))): 3,
    KernelVariant("lattice.cu", "float32", (("FEATURES", 5),)): 6,
    KernelVariant("filter.cu", "float64", (("WEIGHT", "float32"), ("CORNERS", 6), ("CHANNELS", 21), ("PIECE", 32))): 4,
    variant_of(holding_teams(2000, False, 4), "softmax.cu", "float32"): 4,
    variant_of(holding_teams(1800, True, 4), "clip.cu", "float32"): 1,
    variant_of(summing_teams(512, 4096, True), "sums.cu", "float64"): 3,
}


@pytest.mark.parametrize("variant", KERNELS, ids=lambda variant: variant.file)
def test_kernels_compile_for_the_oldest_gpus(variant):
    assert compile_for(source_of(variant), "sm_75").count("entry function") == KERNELS[variant]
