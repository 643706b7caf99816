"""Orders, dropout masks and untransformed batches are those of release 0.1.0, bit for bit."""

import json

import pytest

from tests.release.orders import CASES, LARGE_BUDGETS, describe_epoch, describe_large_epoch
from tests.release.stored import FIXTURES

RELEASED = json.loads((FIXTURES / "orders.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_an_epoch_is_as_released(name, device):
    assert describe_epoch(CASES[name], device) == RELEASED[name]


@pytest.mark.parametrize("budget", LARGE_BUDGETS)
def test_the_order_at_a_large_budget_is_as_released(budget, device, tmp_path):
    assert describe_large_epoch(tmp_path, budget, device) == RELEASED[budget]
