"""A loud sound that is not speech, and then a command of 3 s: how much of the command is still heard and accepted?"""

import contextlib

import numpy as np

import rtsv
from benchmarks import transients
from benchmarks.common import WIDE_RATE, is_cross_session_pair, load_sessions, make_wideband_parser, print_table
from rtsv.channel.synthesis import normalize_power
from rtsv.frontend.resample import Resampler
from rtsv.training.features import FeatureExtractor

SPEECH_RMS, NOISE_RMS, COMMAND_SECONDS = 0.01, 1e-4, 3
SOUNDS = {
    "chime": (transients.generate_chime, 0.6),
    "ringing": (transients.generate_ringing, 2.0),
    "door": (transients.generate_impacts, 0.5),
    "scraping": (transients.generate_noise_bursts, 0.6),
    "electronic alert": (transients.generate_chirps, 0.6),
    "blip": (transients.generate_chirps, 0.08),
}


def draw_cases(manifest, model, case_count, rng):
    """Return pairs of a voiceprint and a command from another of its speaker's sessions."""
    sessions, cases = load_sessions(manifest, WIDE_RATE), []
    for recording, samples in sessions:
        if others := [other for each, other in sessions if is_cross_session_pair(recording, each)]:
            test, size = others[rng.integers(len(others))], COMMAND_SECONDS * WIDE_RATE
            command = SPEECH_RMS * normalize_power(test[rng.integers(len(test) - size) :][:size])
            with contextlib.suppress(rtsv.RtsvError):
                cases.append((rtsv.enroll(samples[: 30 * WIDE_RATE], WIDE_RATE, model), command))
        if len(cases) == case_count:
            break
    return cases


def measure_sound(model, cases, generate, seconds, db):
    """Return the share of commands that lose a quarter of their speech to the sound, and the share that is accepted."""
    extractor, outcomes = FeatureExtractor(model.recipe, []), []
    resample, command_hops = Resampler(WIDE_RATE, model.recipe.sample_rate), COMMAND_SECONDS / model.recipe.hop_seconds
    for seed, (voiceprint, command) in enumerate(cases):
        rng = np.random.default_rng(seed)
        sound = SPEECH_RMS * 10 ** (db / 20) * generate(int(seconds * WIDE_RATE), WIDE_RATE, rng)
        parts = np.zeros(WIDE_RATE // 2), sound, np.zeros(WIDE_RATE // 10), command
        noise = rng.normal(0, NOISE_RMS, sum(map(len, parts)))
        without, samples = (
            np.float32(np.concatenate([parts[0], each, *parts[2:]]) + noise) for each in (0 * sound, sound)
        )
        expected, heard = (
            extractor.extract_hops(resample(each), None, "speech")[-int(command_hops) :].sum()
            for each in (without, samples)
        )
        outcomes.append((heard < 0.75 * expected, rtsv.verify(voiceprint, samples, WIDE_RATE).verdict == "accept"))
    return " / ".join(f"{share:.0%}" for share in np.mean(outcomes, axis=0))


def main():
    options = make_wideband_parser(__doc__).parse_args()
    model = rtsv.load_model(options.model)
    cases = draw_cases(options.manifest, model, options.cases, np.random.default_rng(0))
    rows = [("none", *[measure_sound(model, cases, *SOUNDS["blip"], -np.inf)] * 2)]
    rows += [(name, *(measure_sound(model, cases, *sound, db) for db in (20, 30))) for name, sound in SOUNDS.items()]
    print_table(f"{len(cases)} commands: hidden / accepted", ("Sound", "20 dB above the voice", "30 dB"), rows)


if __name__ == "__main__":
    main()
