"""Input in the sample rates, codecs, channel layouts and array types that users have."""

import av
import numpy as np
import pytest
import soundfile
from scipy import signal

import rtsv
from rtsv.audio.files import open_audio
from tests.support import TARGET_FILE, enrol_clip, for_each_model, generate_mutations, load_clip, make_noise, write_wav

WIDEBAND = np.concatenate([block.samples for block in open_audio(TARGET_FILE).blocks])
WIDEBAND += make_noise(len(WIDEBAND) / 8000 + 1, 1e-3)[: len(WIDEBAND)]  # a real recording has a noise floor of its own


def resample_clip(rate):
    return signal.resample_poly(WIDEBAND, rate, 48000, window=("kaiser", 8.0)).astype(np.float32)


def compute_llr(model, *audio, **options):
    return rtsv.verify(enrol_clip(model), *audio, **options).llr


def encode_clip(path, codec, rate=48000, video=False):
    with av.open(str(path), "w") as container:
        if video:
            video_stream = container.add_stream("mpeg4", 1, width=16, height=16)
        stream = container.add_stream(codec, rate, layout="mono", bit_rate=128000)
        if video:
            container.mux([*video_stream.encode(av.VideoFrame(16, 16, "yuv420p")), *video_stream.encode()])
        frame = av.AudioFrame.from_ndarray(resample_clip(rate)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


@for_each_model
def test_transparent_encodings_give_the_same_llr(model, tmp_path):
    # Only rates that preserve the model's whole bandwidth.
    rates = (16000, 22050, 44100, 96000) if model == "robust" else (8000, 11025, 16000, 44100, 96000)
    files = [write_wav(tmp_path / f"{rate}.wav", resample_clip(rate), rate, "PCM_16") for rate in rates]
    files += [
        write_wav(tmp_path / f"{subtype}.wav", WIDEBAND, 48000, subtype)
        for subtype in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")
    ]
    files += [write_wav(tmp_path / f"a.{suffix}", WIDEBAND, 48000, "PCM_16") for suffix in ("flac", "nist", "aiff")]
    variations = {
        "quiet": WIDEBAND * 10**-1.5,
        "offset": WIDEBAND + 0.2,
        "stereo": np.column_stack([WIDEBAND, WIDEBAND / 2]),
        "left": np.column_stack([WIDEBAND, 0 * WIDEBAND]),
    }
    files += [write_wav(tmp_path / f"{name}.wav", samples, 48000, "PCM_16") for name, samples in variations.items()]
    expected = compute_llr(model, WIDEBAND, 48000)
    assert {file: value for file in files if abs((value := compute_llr(model, file)) - expected) > 0.3} == {}


def test_lossy_encodings_give_the_same_verdict(tmp_path):
    files = [
        write_wav(tmp_path / f"{subtype}.wav", resample_clip(8000), 8000, subtype)
        for subtype in ("PCM_U8", "ULAW", "ALAW", "GSM610")
    ]
    files += [
        write_wav(tmp_path / "a.ogg", resample_clip(16000), 16000, "VORBIS"),
        encode_clip(tmp_path / "video.mp4", "aac", video=True),
    ]
    files += [
        encode_clip(tmp_path / name, codec)
        for name, codec in {"a.mp3": "mp3", "a.opus": "libopus", "a.m4a": "aac", "a.webm": "libopus"}.items()
    ]
    for file in files:
        assert rtsv.verify(enrol_clip(), file), file
        assert not rtsv.verify(enrol_clip(name="stranger-1"), file), file


def test_non_utf8_tags_are_tolerated(tmp_path):
    path = tmp_path / "tagged.wav"
    with soundfile.SoundFile(path, "w", 8000, 1) as file:
        file.title = "JosXX"
        file.write(load_clip())
    path.write_bytes(path.read_bytes().replace(b"JosXX", b"Jos\xe9\xff", 1))
    assert rtsv.verify(enrol_clip(), path)


def test_channels_with_different_speakers_are_not_mixed(tmp_path):
    target, impostor = load_clip(), load_clip("stranger-1")
    call = np.column_stack([np.concatenate([target, 0 * impostor]), np.concatenate([0 * target, impostor])])
    for samples in (call, np.column_stack([target[:70000], impostor[:70000]])):
        path = write_wav(tmp_path / "call.wav", samples)
        with pytest.raises(rtsv.RtsvError, match="channel="):
            rtsv.verify(enrol_clip(), path)
        assert rtsv.verify(enrol_clip(), path, channel=1)
        assert not rtsv.verify(enrol_clip(), path, channel=2)
    with pytest.raises(rtsv.RtsvError, match="cancel"):
        rtsv.verify(enrol_clip(), np.column_stack([target, -target]), 8000)
    with pytest.raises(rtsv.RtsvError, match="no channel 3"):
        rtsv.verify(enrol_clip(), path, channel=3)


def test_common_array_types_and_layouts_give_the_same_llr():
    samples = resample_clip(8000)
    integers, read_only = np.rint(samples * 32767).astype(np.int16), samples.copy()
    read_only.flags.writeable = False
    arrays = [
        samples.astype(float),
        samples.astype(">f4"),
        samples.astype(np.float16),
        samples * 32768,
        samples.tolist(),
        read_only,
        np.repeat(samples, 2)[::2],
    ]
    arrays += [
        integers,
        integers.astype(np.int32),
        integers.astype(np.int32) << 16,
        integers.astype(np.int64),
        (integers + 32768.0).astype(np.uint16),
    ]
    arrays += [
        samples[:, None],
        samples[None],
        np.column_stack([samples, samples]),
        np.stack([samples, samples]),
        np.asfortranarray(np.column_stack([integers, integers])),
    ]
    for array in arrays:
        verifier = rtsv.Verifier(enrol_clip(), 8000, window="all")
        verifier.push(array)
        assert (
            verifier.finish().llr
            == compute_llr("robust", array, 8000)
            == pytest.approx(compute_llr("robust", samples, 8000), abs=0.1)
        )


@pytest.mark.parametrize(
    "array",
    [
        np.zeros(9, complex),
        np.zeros(9, bool),
        np.zeros((2, 2, 9)),
        np.zeros((99, 99)),
        ["a"],
        None,
        3,
        [[1], [1, 2]],
    ],
)
def test_unsupported_arrays_raise(array):
    with pytest.raises(rtsv.RtsvError):
        rtsv.Verifier(enrol_clip(), 8000).push(array)


@pytest.mark.parametrize("rate", [None, 0, -8000, 16, 7999, 10**9, 8000.5, "8000", float("nan")])
def test_invalid_sample_rates_raise(rate):
    with pytest.raises(rtsv.RtsvError, match=r"sample.rate"):
        rtsv.verify(enrol_clip(), load_clip(), rate)


def test_files_beyond_the_rate_and_channel_limits_raise(tmp_path):
    with pytest.raises(rtsv.RtsvError, match="sample rate is 1 Hz"):
        open_audio(write_wav(tmp_path / "slow.wav", load_clip(), 1))
    with pytest.raises(rtsv.RtsvError, match="40 channels"):
        open_audio(write_wav(tmp_path / "wide.wav", np.zeros((100, 40))))


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile real.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\nreal.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_only_the_named_file_is_read(playlist, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav("real.wav", load_clip())
    (tmp_path / "list.wav").write_text(playlist)
    for name in ("list.wav", "concat:real.wav", "file:real.wav"):
        with pytest.raises(rtsv.RtsvError):
            rtsv.verify(enrol_clip(), name)


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_corrupt_files_raise_or_give_a_result_that_is_not_a_false_accept(suffix, tmp_path):
    path, other_speaker = tmp_path / f"a.{suffix}", enrol_clip(name="stranger-2")
    soundfile.write(path, load_clip()[:48000], 8000)
    # The intact file is long enough for either verdict, so a false accept is possible below.
    assert rtsv.verify(enrol_clip(), path).verdict is rtsv.Verdict.ACCEPT
    assert rtsv.verify(other_speaker, path).verdict is rtsv.Verdict.REJECT
    verdicts, error_count = [], 0
    for data in generate_mutations(path.read_bytes(), 150):
        path.write_bytes(data)
        try:
            verdicts.append(rtsv.verify(other_speaker, path).verdict)
        except rtsv.RtsvError:
            error_count += 1
    assert rtsv.Verdict.ACCEPT not in verdicts
    assert rtsv.Verdict.REJECT in verdicts
    assert error_count
