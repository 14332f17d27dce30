"""Times in results are those that a player shows."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest

import rtsv
from rtsv.audio.files import open_audio
from tests.audio.test_files import Pipe, measure_seconds
from tests.support import enrol_clip, load_clip

TONE_SECONDS = 1.0


def generate_tone(rate, channel_count=1):
    tone = 0.3 * np.sin(2 * np.pi * 440 * np.arange(int(TONE_SECONDS * rate)) / rate)
    return np.tile(tone.astype(np.float32), (channel_count, 1))


def encode_media(container_format, codec, parts, rate=48000, video_start=None):
    """Return a file whose audio packets hold `parts`, a mapping from start times to (channels, samples) arrays."""
    layout, packets = "mono" if len(next(iter(parts.values()))) == 1 else "stereo", []
    with av.open(file := io.BytesIO(), "w", container_format) as container:
        if video_start is not None:
            video = container.add_stream("libvpx" if container_format == "webm" else "mpeg4", 1, width=16, height=16)
        stream = container.add_stream(codec, rate, layout=layout)
        for second in range(8) if video_start is not None else ():
            (picture := av.VideoFrame(16, 16, "yuv420p")).pts = video_start + second
            packets += video.encode(picture)
        packets += video.encode() if video_start is not None else []
        frame = av.AudioFrame.from_ndarray(np.hstack(list(parts.values())), "fltp", layout)
        frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        offsets = np.cumsum([0, *(samples.shape[1] for samples in parts.values())])[:-1]
        for packet in [*stream.encode(frame), *stream.encode()]:
            index = max(np.searchsorted(offsets, packet.pts, "right") - 1, 0)
            packet.pts = packet.dts = packet.pts + int(list(parts)[index] * rate - offsets[index])
            packets.append(packet)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


def find_tone_edges(file):
    """Return the times in seconds at which the sound starts and stops."""
    source = open_audio(file)
    samples, step = np.concatenate([block.samples for block in source.blocks]), source.sample_rate // 100
    is_audible = np.abs(samples[: len(samples) // step * step]).reshape(-1, step).max(1) > 0.1
    return (np.flatnonzero(np.diff(is_audible, prepend=False, append=False)) / 100).tolist()


@pytest.mark.parametrize("file_type", [io.BytesIO, Pipe])
@pytest.mark.parametrize(("container_format", "codec"), [("mp4", "aac"), ("webm", "libopus"), ("matroska", "flac")])
def test_audio_that_starts_after_the_video_keeps_its_offset(file_type, container_format, codec):
    data = encode_media(container_format, codec, {4: generate_tone(48000)}, video_start=0)
    assert find_tone_edges(file_type(data)) == pytest.approx([4, 5], abs=0.05)


def test_times_count_from_the_start_of_a_broadcast_capture():
    data = encode_media("mpegts", "aac", {9002: generate_tone(48000)}, video_start=9000)
    assert find_tone_edges(io.BytesIO(data)) == pytest.approx([2, 3], abs=0.05)


@pytest.mark.parametrize("file_type", [io.BytesIO, Pipe])
def test_a_hole_in_the_timestamps_is_silence(file_type):
    data = encode_media("webm", "libopus", {0: generate_tone(48000), 11: generate_tone(48000)})
    assert find_tone_edges(file_type(data)) == pytest.approx([0, 1, 11, 12], abs=0.05)


def test_turns_have_the_times_that_a_player_shows():
    speech = load_clip(rate=48000)[None, : 3 * 48000]
    data = encode_media("webm", "libopus", {4: speech, 17: speech}, video_start=0)
    start = rtsv.segments(enrol_clip(), speech[0], 48000)[0].start_seconds
    starts = [turn.start_seconds for turn in rtsv.segments(enrol_clip(), data)]
    assert (starts[0], min(time for time in starts if time > 7)) == pytest.approx((4 + start, 17 + start), abs=0.1)


def test_corrupt_packets_do_not_shift_later_audio(caplog):
    tone = generate_tone(48000)
    data = encode_media("mp4", "aac", {0: np.hstack([tone, tone, tone, 0 * tone, tone])})
    start, count = len(data) // 4, len(data) // 8
    corrupt = data[:start] + b"\xff" * count + data[start + count :]
    assert find_tone_edges(io.BytesIO(corrupt))[-2:] == pytest.approx([4, 5], abs=0.05)
    assert "could not be decoded" in caplog.text


def test_an_implausible_timestamp_is_logged_and_not_filled(caplog):
    data = encode_media("webm", "libopus", {0: generate_tone(48000), 10**6: generate_tone(48000)})
    assert measure_seconds(io.BytesIO(data)) == pytest.approx(2, abs=0.05)
    assert "timestamps" in caplog.text


@pytest.mark.parametrize("file_type", [io.BytesIO, Pipe])
@pytest.mark.parametrize(
    "formats",
    [
        [("libopus", 48000, 1), ("libopus", 48000, 2), ("libopus", 16000, 1)],
        [("flac", 16000, 2), ("flac", 44100, 1), ("libopus", 48000, 2)],
        [("libopus", 48000, 1)] * 3,
    ],
)
def test_every_link_of_a_chained_ogg_is_decoded(file_type, formats, caplog):
    links = [
        encode_media("ogg", codec, {0: np.pad(generate_tone(rate, channel_count), [(0, 0), (rate, 0)])}, rate)
        for codec, rate, channel_count in formats
    ]
    assert find_tone_edges(file_type(b"".join(links))) == pytest.approx([1, 2, 3, 4, 5, 6], abs=0.05)
    assert caplog.text == ""


def test_a_chained_ogg_that_is_cut_off_in_a_header_keeps_its_complete_links():
    link = encode_media("ogg", "libopus", {0: generate_tone(48000)})
    assert measure_seconds(io.BytesIO(link + link + link[:40])) == pytest.approx(2, abs=0.05)
