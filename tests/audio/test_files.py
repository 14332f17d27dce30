"""Decoding of files with stale headers, unusual formats or corruption."""

import io
import os
import sys
import types

import av
import numpy as np
import pytest
import soundfile

import rtsv
from rtsv.audio.files import open_audio
from tests.audio.test_input import encode_clip, resample_clip
from tests.support import enrol_clip, load_clip, parse_json_lines, run_cli


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def read_samples(file):
    return np.concatenate([block.samples for block in open_audio(file).blocks])


def measure_seconds(file):
    source = open_audio(file)
    return sum(len(block.samples) for block in source.blocks) / source.sample_rate


def encode_to_bytes(samples, container_format="WAV", subtype="PCM_16", **options):
    soundfile.write(file := io.BytesIO(), samples, 8000, subtype, format=container_format, **options)
    return file.getvalue()


@pytest.mark.parametrize("file_type", [io.BytesIO, Pipe])
@pytest.mark.parametrize(
    ("container_format", "subtype"), [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("WAV", "ULAW"), ("WAVEX", "PCM_24")]
)
@pytest.mark.parametrize("declared_count", [0, 20000])
def test_wav_is_read_past_a_stale_size_but_not_into_its_tags(file_type, container_format, subtype, declared_count):
    complete, prefix = (
        encode_to_bytes(load_clip(), container_format, subtype),
        encode_to_bytes(load_clip()[:declared_count], container_format, subtype),
    )
    header = prefix[: prefix.index(b"data") + 8]
    expected = soundfile.read(io.BytesIO(complete), dtype="float32")[0]
    for data in (
        header + complete[len(header) :],
        complete + b"LIST\x00\x01\0\0" + b"\xff" * 256,
        complete + b"ID3" + b"\xff" * 99,
    ):
        actual = read_samples(file_type(data))
        assert len(actual) - len(expected) in (0, subtype in ("ULAW", "PCM_24"))  # a pad byte may be decoded
        np.testing.assert_allclose(actual[: len(expected)], expected, atol=1e-6)


@pytest.mark.parametrize("container_format", ["AIFF", "W64", "RF64"])
def test_other_formats_with_a_stale_size_are_never_silently_truncated(container_format):
    prefix = encode_to_bytes(load_clip()[:8000], container_format)
    data = prefix + encode_to_bytes(np.tile(load_clip(), 3), container_format)[len(prefix) :]
    try:
        assert len(read_samples(io.BytesIO(data))) == 3 * len(load_clip())
    except rtsv.RtsvError as error:
        assert "more follow" in str(error)  # noqa: PT017, RUF100


@pytest.mark.parametrize("file_type", [io.BytesIO, Pipe])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_32", "FLOAT"])
def test_big_endian_wav(file_type, subtype):
    big, little = (encode_to_bytes(load_clip(), subtype=subtype, endian=endian) for endian in ("BIG", "LITTLE"))
    assert big.startswith(b"RIFX")
    np.testing.assert_array_equal(read_samples(file_type(big)), read_samples(file_type(little)))


def test_default_track_is_decoded(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        streams = [container.add_stream("flac", 8000, layout="mono") for _ in range(2)]
        streams[1].disposition = av.stream.Disposition.default
        for stream, clip_name in zip(streams, ("stranger-1", "owner"), strict=True):
            frame = av.AudioFrame.from_ndarray(load_clip(clip_name)[None], "flt", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    assert rtsv.verify(enrol_clip(), tmp_path / "a.mkv")


def test_standard_input_is_set_to_binary_mode_on_windows(monkeypatch, tmp_path):
    (tmp_path / "a").write_bytes(encode_to_bytes(load_clip()))
    calls = []
    with (tmp_path / "a").open() as stdin, monkeypatch.context() as windows:
        windows.setitem(
            sys.modules, "msvcrt", types.SimpleNamespace(setmode=lambda *arguments: calls.append(arguments))
        )
        windows.setattr(os, "O_BINARY", 0x8000, raising=False)
        windows.setattr(sys, "stdin", stdin)
        windows.setattr(sys, "platform", "win32")
        assert len(read_samples("-")) == len(load_clip())
        assert calls == [(stdin.fileno(), 0x8000)]


@pytest.mark.filterwarnings("error")
def test_corrupt_packets_are_skipped_and_logged(tmp_path, caplog, capfd):
    def encode_with_codec(name, codec, rate=48000):
        return encode_clip(tmp_path / name, codec, rate).read_bytes()

    seconds, mp3, flac, aac = (
        len(load_clip()) / 8000,
        encode_with_codec("a.mp3", "mp3"),
        encode_to_bytes(load_clip(), "FLAC"),
        encode_with_codec("a.aac", "aac"),
    )
    cases = {
        "concatenated": (mp3 + mp3, 2),
        "concatenated at two rates": (mp3 + encode_with_codec("b.mp3", "mp3", 16000), 2),
        "padded": (mp3 + bytes(5000), 1),
        "truncated flac": (flac[: len(flac) * 3 // 4], 0.75),
        "truncated aac": (aac[: len(aac) * 3 // 4 + 7], 0.75),
        "zeroed flac": (flac[:30000] + bytes(300) + flac[30300:], 0.95),
    }
    for name, (data, fraction) in cases.items():
        assert measure_seconds(io.BytesIO(data)) == pytest.approx(fraction * seconds, rel=0.12), name
        assert rtsv.verify(enrol_clip(), data), name
    assert "could not be decoded" in caplog.text
    assert capfd.readouterr().err == ""


def test_headerless_gsm_and_g722_files(tmp_path):
    (tmp_path / "a.gsm").write_bytes(encode_to_bytes(load_clip(), "RAW", "GSM610"))
    with av.open(str(tmp_path / "a.g722"), "w") as container:
        stream = container.add_stream("g722", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(resample_clip(16000)[None], "flt", "mono")
        frame.sample_rate = 16000
        container.mux([*stream.encode(frame), *stream.encode()])
    for name in ("a.gsm", "a.g722"):
        assert measure_seconds(tmp_path / name) == pytest.approx(len(load_clip()) / 8000, abs=0.05)
        assert rtsv.verify(enrol_clip(), tmp_path / name)


def test_amr_silence_frames_decode_as_silence(caplog):
    speech, comfort_noise, no_data = b"\x3c" + np.random.default_rng(0).bytes(31), b"\x44" + bytes(5), b"\x7c"
    data = b"#!AMR\n" + (speech * 20 + comfort_noise + no_data * 29) * 3
    assert measure_seconds(io.BytesIO(data)) == pytest.approx(3)
    assert caplog.text == ""


def test_m4a_on_a_pipe(store, tmp_path):
    path = encode_clip(tmp_path / "a.m4a", "aac")
    process = run_cli("verify", "owner", "-", "--json", stdin=path.read_bytes())
    assert parse_json_lines(process.stdout)[0]["llr"] == pytest.approx(rtsv.verify(enrol_clip(), path).llr, abs=1e-5)
    assert process.stderr == ""
