import numpy as np
import pytest

from rtsv import RtsvError
from rtsv.audio.files import open_audio
from rtsv.audio.pacing import resize_blocks
from rtsv.audio.recording import Recorder
from rtsv.audio.source import Block
from tests.support import generate_mutations, make_noise

BLOCKS = [Block(make_noise(0.015, seed=i), 100 + 0.015 * (i + 1), 240 * (i == 4)) for i in range(10)]


@pytest.fixture
def path(tmp_path):
    recorder = Recorder(tmp_path / "stream.rtsv", 8000)
    for block in BLOCKS:
        recorder.write(block)
    recorder.close()
    return tmp_path / "stream.rtsv"


def serialize_blocks(blocks):
    return [(block.samples.tobytes(), block.gap) for block in blocks]


def test_samples_times_and_gaps_round_trip_through_a_private_file(path):
    blocks = list(open_audio(path).blocks)
    assert serialize_blocks(blocks) == serialize_blocks(BLOCKS)
    assert [block.time for block in blocks] == pytest.approx(0.015 * np.arange(1, 11))
    assert path.stat().st_mode & 0o077 == 0
    with pytest.raises(RtsvError, match="exists"):
        Recorder(path, 8000)


def test_truncated_recording_replays_up_to_the_truncation(path):
    data = path.read_bytes()
    for size in range(60, len(data), 97):
        path.write_bytes(data[:size])
        blocks = serialize_blocks(open_audio(path).blocks)
        assert blocks == serialize_blocks(BLOCKS)[: len(blocks)]
        assert len(blocks) >= size // 505 - 1


def test_corruption_never_yields_altered_audio(path):
    for data in generate_mutations(path.read_bytes(), 500):
        path.write_bytes(data)
        try:
            blocks = serialize_blocks(open_audio(path).blocks)
        except RtsvError:
            continue
        assert blocks == serialize_blocks(BLOCKS)[: len(blocks)]


@pytest.mark.parametrize("size", [1, 50, 120, 500, 5000])
def test_reblocking_preserves_samples_and_gap_positions(size):
    blocks = list(resize_blocks(BLOCKS, size))
    assert np.array_equal(
        np.concatenate([block.samples for block in blocks]), np.concatenate([block.samples for block in BLOCKS])
    )
    starts = np.cumsum([0] + [len(block.samples) for block in blocks])
    assert [(start, block.gap) for start, block in zip(starts, blocks, strict=False) if block.gap] == [(480, 240)]
