"""The embedding and the other projections of any sum of blocks, computed by the kernels that score a stream."""

import weakref

import numpy as np

from rtsv.compiler.layout import ExternalFields
from rtsv.compiler.program import compile_stages
from rtsv.diarization.blocks import get_neural_config
from rtsv.execution.executor import Executor
from rtsv.execution.program import Program
from rtsv.kernel import layers
from rtsv.kernel.linear import scale_vector
from rtsv.kernel.records import Fields, Floats, Record, Records, aligned_zeros
from rtsv.kernel.stage import Stage
from rtsv.models.neural import embedding, turns
from rtsv.models.neural.pooling import compute_statistics, get_sums_size
from rtsv.storage.model import Model

_programs: weakref.WeakKeyDictionary[Model, Program] = weakref.WeakKeyDictionary()


def process_hop(hop: Record, params: Record, state: Record) -> None:
    embedding.start_description(params, hop.sums, state.description)
    for index in range(embedding.SLICE_COUNT):
        embedding.compute_slice(params, state, state.description, index)
    scale_vector(state.description.narrow_embedding, 1.0, hop.embedding)
    scale_vector(state.description.wide_embedding, 1.0, hop.wide_embedding)
    hop.speech_logit, hop.wideband = state.description.speech_logit, state.description.wideband
    compute_statistics(hop.sums, params.pooling_offsets, state.statistics)
    layers.apply_layer(params.lda, params.lda_terms, 0, len(hop.lda), state.statistics, state.lda_scratch, hop.lda)


def _compile_program(model: Model) -> Program:
    config = get_neural_config(model)
    params = embedding.get_params(config, model.arrays)
    state: Fields = [("description", embedding.get_description_type(config, params))]
    state += embedding.get_scratch_fields(config, params)
    turn_params, size = turns.build_stage(config, model.arrays, splits_chunks=False).params, len(params["centre"])
    params |= {"lda": turn_params["projection"], "lda_terms": turn_params["projection_terms"]}
    state += [("statistics", "f4", size), ("lda_scratch", layers.build_scratch_type(size, turns.FEATURE_SIZE))]
    outputs = [(name, "f4", config.embedding) for name in ("embedding", "wide_embedding")]
    outputs.append(("lda", "f4", turns.FEATURE_SIZE))
    stage = Stage("describe", process_hop, params, state, hop=[*outputs, ("speech_logit", "f4"), ("wideband", "f4")])
    return compile_stages([stage], ExternalFields([("sums", "f4", get_sums_size(model.arrays))]))


class Describer:
    """Describes pooled statistics of `model`. It belongs to one thread at a time."""

    def __init__(self, model: Model) -> None:
        if model not in _programs:
            _programs[model] = _compile_program(model)
        self._executor = Executor(_programs[model])

    def describe_sums(self, sums: Floats) -> Records:
        """Return a record for each row of `sums`, with its unit-length `embedding` and its `speech_logit`.

        `wide_embedding` is for `wideband` audio alone. `lda` is the model's projection for a single block.
        """
        records = aligned_zeros(len(sums), self._executor.program.hop_type)
        records["sums"] = sums
        if len(records):
            self._executor.run(records)
        return np.asarray(records)
