"""Cuts texts into words or characters."""

from collections.abc import Set

from streamer.config.corpus_options import TrackOptions
from streamer.text import composed

# A file of names can't hold a space, so token lists have one of these for it.
_SPACE_NAMES = (" ", "<space>", "<SPACE>", "|", "\u2581")


def cut_text(text: str, track: TrackOptions, class_names: Set[str]) -> list[str]:
    """Among characters, any run of white space between two words is one space."""
    words = composed(text).split()
    if track.tokens == "words":
        return words
    space = next((name for name in _SPACE_NAMES if name in class_names), " ")
    return [space if character == " " else character for character in " ".join(words)]
