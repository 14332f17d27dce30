"""The accumulator's input: the pooling statistics of the open block, whose boundaries `turns` marks."""

from rtsv.frontend.non_speech import ROLLBACK
from rtsv.kernel.hop import RESET
from rtsv.kernel.linear import scale_vector
from rtsv.kernel.records import Arrays, Record
from rtsv.kernel.stage import Stage
from rtsv.models.neural.config import NeuralConfig
from rtsv.models.neural.pooling import add_hop, get_pooling_offsets, get_sums_size
from rtsv.models.neural.turns import HISTORY_BLOCKS
from rtsv.scoring import accumulator


def build_stages(config: NeuralConfig, arrays: Arrays) -> list[Stage]:
    """Return this stage and the accumulator."""
    size, params = get_sums_size(arrays), {"pooling_offsets": get_pooling_offsets(arrays)}
    state, evidence = [("is_closed", "i4")], [("block", "f4", size)]
    blocks = Stage("blocks", process_hop, params, state, evidence=evidence, runs_on_control=True)
    return [blocks, accumulator.build_stage(config.hop_seconds, size, history_blocks=HISTORY_BLOCKS - 1)]


def process_hop(hop: Record, params: Record, state: Record, evidence: Record) -> None:
    if state.is_closed:
        scale_vector(evidence.block, 0.0, evidence.block)
    add_hop(hop, params.pooling_offsets, evidence.block)
    state.is_closed = hop.block_closes or hop.kind == RESET or hop.non_speech == ROLLBACK
