"""Which samples there are, and who gets which when: integer arithmetic with no I/O."""

from streamer.sampling.anchors import AnchorRule, Anchors, find_anchors
from streamer.sampling.cursor import Cursor
from streamer.sampling.schedule import BatchRun, Schedule, ShareSchedule

__all__ = ["AnchorRule", "Anchors", "BatchRun", "Cursor", "Schedule", "ShareSchedule", "find_anchors"]
