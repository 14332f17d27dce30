"""A turn's pooled statistics and embeddings, copied into the hop record on which the turn is reported.

They thus reach the event decoder with the turn's result, in a stream and across the bus alike.
"""

from collections.abc import Sequence

from rtsv.enrolment import chunk_embeddings
from rtsv.kernel.linear import scale_vector
from rtsv.kernel.records import Record, build_record_type
from rtsv.kernel.stage import Stage
from rtsv.models.families import get_family
from rtsv.result import Result
from rtsv.scoring.records import TURN
from rtsv.storage.model import Model
from rtsv.storage.voiceprint import Voiceprint

FIELD = "turn_statistics"
_EVIDENCE_FIELDS = ("sums", "narrow_embedding", "wide_embedding", "wideband", "edges_db", "speech_seconds")


def build_stage(stages: Sequence[Stage]) -> Stage:
    """Return the stage that follows `stages`, whose declarations give the sizes of its fields."""
    evidence = build_record_type([field for stage in stages for field in stage.evidence])
    hop = build_record_type([field for stage in stages for field in stage.hop])
    fields = [(name, "f4", evidence[name].shape[1:]) for name in _EVIDENCE_FIELDS]
    record = build_record_type([*fields, ("background", hop["background"])])
    return Stage(FIELD, process_hop, hop=[(FIELD, record)], runs_on_control=True)


def process_hop(hop: Record, evidence: Record) -> None:
    if hop.turn.is_updated:
        turn = hop.turn_statistics
        scale_vector(evidence.sums[TURN], 1.0, turn.sums)
        scale_vector(evidence.narrow_embedding[TURN], 1.0, turn.narrow_embedding)
        scale_vector(evidence.wide_embedding[TURN], 1.0, turn.wide_embedding)
        scale_vector(hop.background, 1.0, turn.background)
        turn.wideband, turn.edges_db = evidence.wideband[TURN], evidence.edges_db[TURN]
        turn.speech_seconds = evidence.speech_seconds[TURN]


def decode_statistics(model: Model, record: Record, turn: Result) -> Voiceprint:
    """Return a copy of the stage's `record` for `turn`, as a voiceprint of one session."""
    evidence = {name: {TURN: record[name]} for name in _EVIDENCE_FIELDS}  # indexed by window, as an executor's is
    operations = get_family(model.recipe).TURN_OPERATIONS
    arrays = {
        **(operations.extract_last_turn(evidence) if operations else {}),
        "backgrounds": record["background"][None, : model.recipe.bands].copy(),
        "pieces": chunk_embeddings.build_turn_chunk(evidence, model.arrays, turn.start_seconds, turn.end_seconds),
    }
    return Voiceprint(model, arrays, turn.speech_seconds, turn.snr_db, float(record["edges_db"]))
