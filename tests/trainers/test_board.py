"""The ranks' messages rest on a private call of torch. Without it, each rank works alone."""

from types import SimpleNamespace

import pytest
import torch

from streamer.distributed import board


def as_rank(monkeypatch, rank, internals):
    group = SimpleNamespace(get_rank=lambda: rank, get_world_size=lambda: 2, distributed_c10d=internals)
    monkeypatch.setattr(board, "process_group", lambda: group)
    return board.MessageBoard("topic")


def test_a_message_reaches_another_rank(monkeypatch):
    store = torch.distributed.HashStore()
    internals = SimpleNamespace(_get_default_store=lambda: store)
    as_rank(monkeypatch, 0, internals).post(b"hello")
    assert as_rank(monkeypatch, 1, internals).receive(0) == b"hello"


@pytest.mark.parametrize("internals", [SimpleNamespace(), SimpleNamespace(_get_default_store=object)])
def test_a_torch_without_that_store_leaves_each_rank_alone_at_once(monkeypatch, internals):
    monkeypatch.setattr(board.time, "sleep", None)
    as_rank(monkeypatch, 0, internals).post(b"hello")
    assert as_rank(monkeypatch, 1, internals).receive(0) is None
