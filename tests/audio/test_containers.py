"""Audio containers that are given where raw PCM is expected."""

import io

import av
import numpy as np
import pytest
import soundfile

import rtsv
from rtsv.audio.containers import PROBE_BYTES, detect_container
from rtsv.audio.downmix import Downmixer
from tests.server.support import encode_pcm
from tests.support import enrol_clip, load_clip


def encode_wav(samples, rate=8000, subtype="PCM_16", file_format="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=file_format)
    return file.getvalue()


def encode_container(container_format, codec, rate=48000, **options):
    """Return one second of the target speaker in `container_format`."""
    with av.open(file := io.BytesIO(), "w", container_format, container_options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(load_clip()[None, 4000:12000], "flt", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def push_chunks(chunks, rate=8000, **options):
    verifier = rtsv.Verifier(enrol_clip(), rate, **options)
    for chunk in chunks:
        verifier.push(chunk)
    return verifier.finish()


def split_bytes(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@pytest.mark.parametrize(
    ("name", "container_format", "codec", "options"),
    [
        ("WebM", "webm", "libopus", {}),
        ("Ogg", "ogg", "libopus", {}),
        ("MP4", "mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}),
        ("FLAC", "flac", "flac", {}),
        ("MP3", "mp3", "mp3", {}),
        ("MP3", "mp3", "mp3", {"id3v2_version": "0", "write_xing": "0"}),
        ("MP3", "mp3", "mp3", {"id3v2_version": "0", "rate": 16000}),
        ("AAC", "adts", "aac", {}),
        ("AIFF", "aiff", "pcm_s16be", {}),
        ("compressed WAV", "wav", "adpcm_ima_wav", {}),
    ],
)
def test_push_refuses_a_container_by_name(name, container_format, codec, options):
    data = encode_container(container_format, codec, **options)
    for chunk_size in (3, 500, len(data)):
        with pytest.raises(rtsv.RtsvError, match=f"this audio is {name}"):
            push_chunks(split_bytes(data, chunk_size))
    with pytest.raises(rtsv.RtsvError, match=name):
        rtsv.Enroller(8000).push(bytearray(data))


@pytest.mark.parametrize(
    ("encoding", "subtype", "file_format"),
    [("s16le", "PCM_16", "WAV"), ("s24le", "PCM_24", "WAVEX"), ("f32le", "FLOAT", "WAV"), ("mulaw", "ULAW", "WAV")],
)
def test_chunks_with_wav_headers_score_as_their_samples(encoding, subtype, file_format):
    samples = load_clip()[:32000]
    expected = push_chunks([encode_wav(samples, 8000, subtype, "RAW")], format=encoding)
    chunks = [encode_wav(part, 8000, subtype, file_format) for part in np.split(samples, 100)]
    assert expected.verdict == "accept"
    assert push_chunks(chunks, format=encoding).llr == expected.llr
    assert push_chunks([b"".join(chunks)], format=encoding).llr == expected.llr
    whole_file = encode_wav(samples, 8000, subtype, file_format)
    assert push_chunks([*split_bytes(whole_file[:200], 1), whole_file[200:]], format=encoding).llr == expected.llr


def test_pad_byte_of_a_wav_does_not_misalign_the_next():
    samples = np.linspace(-0.9, 0.9, 15)
    chunks = [encode_wav(part, 8000, "PCM_24") for part in np.split(samples, 3)]
    downmix = Downmixer(8000, encoding="s24le")
    decoded = [downmix(chunk)[-5:] / 2**16 for chunk in chunks]
    np.testing.assert_allclose(np.concatenate(decoded), samples, atol=1e-6)


def test_wav_of_another_format_is_refused_and_leaves_the_stream_unchanged():
    samples = encode_pcm(load_clip()[:32000])
    verifier = rtsv.Verifier(enrol_clip(), 8000)
    verifier.push(samples[:9001])
    with pytest.raises(rtsv.RtsvError, match=r"WAV at 48000 Hz.* opened for 8000 Hz"):
        verifier.push(encode_wav(np.zeros(100), 48000))
    with pytest.raises(rtsv.RtsvError, match=r"format=f32le, channels=2.* format=s16le, channels=1"):
        verifier.push(encode_wav(np.zeros((100, 2)), 8000, "FLOAT"))
    verifier.push(samples[9001:])
    assert verifier.finish().llr == push_chunks([samples]).llr


def test_whole_file_as_bytes_is_decoded_despite_a_sample_rate():
    data = encode_wav(load_clip(rate=48000), 48000)
    result = rtsv.verify(enrol_clip(), data, 16000)
    assert (result.verdict, result.llr) == ("accept", rtsv.verify(enrol_clip(), data).llr)


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW", "ALAW"])
def test_pcm_is_not_taken_for_a_container(subtype):
    for gain in (1, 0.003):  # quiet PCM is full of 0xFF, which starts an MP3 or AAC frame
        data = encode_wav(gain * load_clip()[:8000], 8000, subtype, "RAW")
        offsets = np.flatnonzero(np.frombuffer(data, "u1") == 0xFF)
        assert not any(detect_container(data[offset : offset + PROBE_BYTES]) for offset in offsets)
    assert detect_container(b"\xff\xfb\x90\x00"[:3] * 2000) is None
