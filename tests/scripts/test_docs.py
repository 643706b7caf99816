from tests.support.helpers import ROOT, run_python


def test_the_option_reference_is_current():
    assert run_python(ROOT / "scripts/options_reference.py").stdout == (ROOT / "docs/options.md").read_text()
