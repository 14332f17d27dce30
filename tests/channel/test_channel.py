import numpy as np
import pytest
import soundfile
from scipy import signal

from device_sim.presets import NOISES, PRESETS, make_channel
from rtsv.channel.channel import CODECS, Channel
from rtsv.channel.codecs import GsmCodec, apply_gsm
from rtsv.channel.filters import Filter, generate_room_response
from tests.support import load_clip, make_noise, write_wav

SPEECH = load_clip()


def measure_power_db(samples):
    return 10 * np.log10(np.mean(np.square(samples, dtype=float)))


def split_randomly(samples):
    return np.split(samples, np.sort(np.random.default_rng(0).integers(len(samples), size=200)))


@pytest.mark.parametrize("kind", [*NOISES, "recorded"])
@pytest.mark.parametrize("snr", [0, 15])
def test_noise_is_added_at_the_requested_snr(kind, snr, tmp_path):
    source = write_wav(tmp_path / "noise.wav", load_clip("stranger-2")[:30000]) if kind == "recorded" else kind
    assert measure_power_db(SPEECH) - measure_power_db(
        make_channel(8000, noise=source, snr_db=snr)(SPEECH) - SPEECH
    ) == pytest.approx(snr, abs=0.5)


def test_band_edges():
    impulse = np.zeros(8000, np.float32)
    impulse[0] = 1
    gain = 20 * np.log10(np.abs(np.fft.rfft(Channel(8000, band=True)(impulse))) + 1e-9)
    assert gain[[300, 3400]] == pytest.approx([-6, -6], abs=0.7)
    assert np.abs(gain[420:3280]).max() < 0.5
    assert max(gain[:180].max(), gain[3520:].max()) < -35


def test_packet_loss_rate():
    packets = Channel(8000, loss=0.1)(np.ones(200 * 8000, np.float32)).reshape(-1, 160)
    assert np.array_equal(packets.min(1), packets.max(1))
    assert 1 - packets.mean() == pytest.approx(0.1, abs=0.01)


def test_clipping_level():
    assert 20 * np.log10(np.abs(Channel(8000, clip_db=3)(SPEECH)).max()) - measure_power_db(SPEECH) == pytest.approx(
        3, abs=0.01
    )


def test_room_response_has_the_requested_rt60():
    tail = generate_room_response(8000, np.random.default_rng(0), 0.5, 3)[1:]
    decay_curve = 10 * np.log10(np.cumsum(tail[::-1] ** 2)[::-1])
    assert decay_curve[0] == pytest.approx(-3, abs=0.1)
    assert -60 / np.polyfit(np.arange(1500) / 8000, decay_curve[:1500], 1)[0] == pytest.approx(0.5, rel=0.1)


def test_chunked_filtering_equals_convolution():
    response, fir_filter = make_noise(0.2, 0.05), Filter(make_noise(0.2, 0.05))
    output = np.concatenate([fir_filter(chunk) for chunk in split_randomly(SPEECH)])
    np.testing.assert_allclose(output, signal.lfilter(response, 1, SPEECH), atol=1e-5)


def test_chunked_gsm_equals_a_gsm_file(tmp_path):
    with soundfile.SoundFile(write_wav(tmp_path / "a.wav", SPEECH, subtype="GSM610")) as file:
        expected = file.read(len(SPEECH), dtype="float32")
    codec = GsmCodec()
    streamed = np.concatenate([codec(chunk) for chunk in split_randomly(SPEECH)])
    assert np.array_equal(streamed, expected[: len(streamed)])
    assert np.array_equal(apply_gsm(SPEECH), expected)


@pytest.mark.parametrize(
    ("codec", "low", "high"), [("mulaw", 33, 40), ("alaw", 33, 40), ("gsm", 8, 20), ("opus", 3, 25)]
)
def test_codec_snr_is_in_its_expected_range(codec, low, high):
    output = Channel(8000, codec=codec)(SPEECH)
    lag = np.argmax(signal.correlate(output, SPEECH)) - len(SPEECH) + 1
    assert 0 <= lag < 80
    assert low < measure_power_db(SPEECH) - measure_power_db(output[lag:] - SPEECH[: len(SPEECH) - lag]) < high
    assert codec in CODECS


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_are_seeded_and_preserve_the_length(preset):
    first, same_seed, other_seed = (make_channel(8000, preset, seed)(SPEECH, seed) for seed in (1, 1, 2))
    assert len(first) == len(SPEECH)
    assert np.array_equal(first, same_seed)
    assert not np.array_equal(first, other_seed)
    chunked = np.concatenate(list(make_channel(8000, preset, 1).process_chunks(split_randomly(SPEECH), 1)))
    assert measure_power_db(chunked - first + 1e-9) < measure_power_db(first) - 60
