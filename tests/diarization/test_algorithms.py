"""The decoder and the agglomerative clustering, against independent references."""

import itertools

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

from rtsv.audio.pacing import select_spans
from rtsv.audio.source import Block, Source
from rtsv.diarization.resegmentation import cluster_by_ward
from rtsv.diarization.viterbi import decode_states


@pytest.mark.parametrize("seed", range(20))
def test_decoder_finds_the_path_that_exhaustive_search_finds(seed):
    rng = np.random.default_rng(seed)
    scores, costs = rng.normal(0, 2, (6, 3)), rng.uniform(0, 3, 6)
    expected = max(
        itertools.product(range(3), repeat=6),
        key=lambda path: scores[range(6), path].sum() - costs[1:] @ (np.diff(path) != 0),
    )
    assert tuple(decode_states(scores, costs)) == expected


@pytest.mark.parametrize("seed", range(10))
def test_ward_clustering_equals_that_of_scipy(seed):
    points = np.random.default_rng(seed).standard_normal((40, 5), np.float32)
    expected = fcluster(linkage(points, "ward"), seed + 2, "maxclust")
    assert adjusted_rand_score(expected, cluster_by_ward(points, seed + 2)) == 1


@pytest.mark.parametrize("block_count", [1, 7, 100])
def test_selected_spans_are_independent_of_the_block_size(block_count):
    samples = np.arange(1, 101, dtype=np.float32)
    source = select_spans(
        Source(10, map(Block, np.array_split(samples, block_count))), [(0.5, 2), (2, 2.3), (7, 9)], 0.1
    )
    expected = [*samples[5:20], 0, *samples[20:23], 0, *samples[70:90], 0]
    assert np.concatenate([block.samples for block in source.blocks]).tolist() == expected
