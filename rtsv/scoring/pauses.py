"""Turn marks for the families that cannot detect a voice change: each VAD segment is a turn."""

from rtsv.kernel.hop import FINISH
from rtsv.kernel.records import Record
from rtsv.kernel.stage import Stage
from rtsv.scoring.records import TURN_MARKS


def process_hop(hop: Record) -> None:
    hop.turn_ends = hop.endpoint or hop.kind == FINISH
    hop.carried_speech = hop.carried_hops = 0


STAGE = Stage("turns", process_hop, hop=TURN_MARKS, runs_on_control=True)
