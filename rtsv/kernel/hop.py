"""The record that carries one hop from stage to stage."""

from rtsv.kernel.records import Fields

# Values of `kind`. All but AUDIO are control hops, without audio: the stream has ended, is reset, or has stalled.
# CLOSING precedes FINISH and IDLE, since two turns may end there and a hop can report only one.
AUDIO, FINISH, RESET, IDLE, CLOSING = range(5)

# Every hop has these fields, in consecutive words.
CONTROL_FIELDS: Fields = [
    ("kind", "i4"),
    ("gap_seconds", "f4"),  # of audio lost just before this hop
    ("events", "i4"),  # a bit mask, set by the last stage, of what the caller must read from this hop
]
KIND, GAP, EVENTS = range(3)  # their word offsets
