"""The GMM mean supervector, with nuisance attribute projection (NAP) against noise and channel.

With R the nuisance rows, two vectors are compared under the metric I - R'R. A speaker's template is multiplied by that
matrix, so the stream only has to compute its own norm.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsv.kernel.linear import dot, scale_vector, tile_matrix
from rtsv.kernel.records import LANES, Arrays, Floats, Record, round_up
from rtsv.kernel.simd import broadcast, load, reduce_sum, sqrt, store
from rtsv.kernel.stage import Stage
from rtsv.kernel.validation import get_validated_array
from rtsv.legacy.fusion.config import FusionConfig
from rtsv.models.gmm.alignment import load_ubms
from rtsv.scoring.records import WINDOW_COUNT

_STORED_LANES = 16


def get_size(config: FusionConfig) -> int:
    return round_up(config.components, _STORED_LANES) * config.feature_dimension


def _convert_to_tiles(config: FusionConfig, stored: NDArray[Any]) -> NDArray[Any]:
    """Return `stored` regrouped from the model file's tiles of sixteen components into the kernel's of `LANES`."""
    split = stored.reshape(*stored.shape[:-1], -1, config.feature_dimension, _STORED_LANES // LANES, LANES)
    return split.swapaxes(-2, -3).reshape(stored.shape)


def build_stage(config: FusionConfig, trained: Arrays) -> Stage:
    (ubm,), directions = load_ubms(config, trained), config.nuisance_directions
    params = {
        "means": tile_matrix(ubm.means.T),
        "precisions": tile_matrix(ubm.variances.T**-0.5),
        "relevance": np.float32(config.relevance),
        "centre": _convert_to_tiles(config, get_validated_array(trained, "supervector.centre", get_size(config))),
        "nuisance": _convert_to_tiles(
            config, get_validated_array(trained, "supervector.nuisance", directions, get_size(config), dtype=np.int8)
        ),
        "nuisance_scale": get_validated_array(trained, "supervector.nuisance_scale", directions),
    }
    return Stage(
        "supervector",
        process_hop,
        params,
        evidence=[("supervector", "f4", (WINDOW_COUNT, get_size(config)))],
        runs_on_control=True,
    )


def project_template(config: FusionConfig, vector: Floats, trained: Arrays) -> NDArray[Any]:
    rows, scales = _convert_to_tiles(config, trained["supervector.nuisance"]), trained["supervector.nuisance_scale"]
    template: NDArray[Any] = vector - (rows @ vector * scales**2) @ rows
    return template


def process_hop(_hop: Record, params: Record, evidence: Record) -> None:
    tile_count, dimensions, _lanes = params.means.shape
    for window in range(WINDOW_COUNT):
        if not evidence.due[window]:
            continue
        # Each MAP mean offset (F - n mu) / (n + r), in standard deviations, weighted by its confidence: sqrt(n + r).
        vector, inverse_weight, squares = evidence.supervector[window], 1.0 / evidence.weight[window], broadcast(1e-12)
        for tile in range(tile_count):
            sums = evidence.stats[window, 0, tile]
            count = load(sums, 0)
            factor = inverse_weight / sqrt(count * inverse_weight + params.relevance)
            for d in range(dimensions):
                index = (tile * dimensions + d) * LANES
                offset = (
                    (load(sums, (1 + d) * LANES) - count * load(params.means, index))
                    * load(params.precisions, index)
                    * factor
                )
                store(vector, index, offset)
                squares += offset * offset
        inverse_norm = 1.0 / np.sqrt(reduce_sum(squares))
        for i in range(0, len(vector), LANES):
            store(vector, i, load(vector, i) * inverse_norm - load(params.centre, i))
        squared_norm = dot(vector, vector)
        for row in range(len(params.nuisance)):
            projection = dot(params.nuisance[row], vector) * params.nuisance_scale[row]
            squared_norm -= projection * projection
        scale_vector(vector, 1.0 / np.sqrt(max(squared_norm, 1e-6)), vector)
