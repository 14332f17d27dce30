"""The accumulator's input for a family that scores frame by frame: each hop of speech is a block of its own."""

from rtsv.kernel.linear import scale_vector
from rtsv.kernel.records import Record
from rtsv.kernel.stage import Stage
from rtsv.scoring import accumulator
from rtsv.scoring.records import BLOCK_MARKS
from rtsv.scoring.windows import HEADER_SIZE, add_hop_to_header


def build_stages(hop_seconds: float) -> list[Stage]:
    """Return this stage and the accumulator. No embedding has to be computed, so a requested window is due at once."""
    blocks = Stage(
        "blocks", process_hop, hop=BLOCK_MARKS, evidence=[("block", "f4", HEADER_SIZE)], runs_on_control=True
    )
    return [blocks, accumulator.build_stage(hop_seconds, HEADER_SIZE, history_blocks=0).remap_fields(requested="due")]


def process_hop(hop: Record, evidence: Record) -> None:
    hop.block_closes, hop.carried_blocks, hop.new_voice_blocks = hop.speech, 0, 0
    scale_vector(evidence.block, 0.0, evidence.block)
    add_hop_to_header(hop, evidence.block)
