import shutil
import subprocess
import sys

import pytest

from tests.support.helpers import ROOT


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="compute-sanitizer is not installed")
@pytest.mark.parametrize(("tool", "verdict"), [("memcheck", "ERROR SUMMARY: 0 errors"), ("racecheck", "0 hazards")])
@pytest.mark.parametrize(("package", "last_words"), [("support", " batches\n"), ("engine", "done\n")])
def test_the_kernels_are_clean(package, last_words, tool, verdict):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", sys.executable]
    result = subprocess.run(
        [*command, "-m", f"tests.{package}.sanitized_run"], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert last_words in result.stdout
    assert verdict in result.stdout
