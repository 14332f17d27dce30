"""Which enrolments pass the checks: valid ones, those of two speakers, impostors' additions, and non-speech."""

import numpy as np

import rtsv
from benchmarks.common import WIDE_RATE, format_percentage, make_wideband_parser, print_table
from benchmarks.speaker_pool import SpeakerPool, generate_silence, run_cases
from rtsv.channel import synthesis


def is_enrolment_accepted(pool, audio, add_to=None):
    try:
        return bool(rtsv.enroll(audio, WIDE_RATE, pool.model, add_to=add_to))
    except rtsv.EnrolmentError:
        return False


def make_enrolment_cases(pool):
    """Return {label: (goal, function)}, where the function returns the audio to enrol and optionally `add_to`.

    Its arguments are the indices of the target's first and second sessions and of an impostor's session, and `rng`.
    """

    def sample_clips(session_index, clip_count, rng):
        return [
            np.concatenate(
                [generate_silence(0.3, rng), pool.sample_speech(session_index, 2, rng), generate_silence(0.3, rng)]
            )
            for _ in range(clip_count)
        ]

    def sample_sessions(session_indices, seconds, rng):
        return [pool.sample_speech(index, seconds, rng) for index in session_indices]

    voiceprints = pool.voiceprints
    return {
        "One session of 25 s": ("98%", lambda first, second, impostor, rng: [sample_sessions([first], 25, rng)]),
        "Two days, 15 s each": (
            "98%",
            lambda first, second, impostor, rng: [sample_sessions([first, second], 15, rng)],
        ),
        "Fifteen clips of 2 s": ("98%", lambda first, second, impostor, rng: [sample_clips(first, 15, rng)]),
        "The owner adds 15 s of another day": (
            "98%",
            lambda first, second, impostor, rng: [sample_sessions([second], 15, rng), voiceprints[first]],
        ),
        "The owner adds 3 s": (
            "",
            lambda first, second, impostor, rng: [sample_sessions([second], 3, rng), voiceprints[first]],
        ),
        "Two people in one file": (
            "10%",
            lambda first, second, impostor, rng: [np.concatenate(sample_sessions([first, impostor], 15, rng))],
        ),
        "Two people in two files": (
            "10%",
            lambda first, second, impostor, rng: [sample_sessions([first, impostor], 15, rng)],
        ),
        "Two people, in turns of 4 s": (
            "10%",
            lambda first, second, impostor, rng: [np.concatenate(sample_sessions([first, impostor] * 4, 4, rng))],
        ),
        "A stranger adds 15 s": (
            "5%",
            lambda first, second, impostor, rng: [sample_sessions([impostor], 15, rng), voiceprints[first]],
        ),
        "A stranger adds 3 s": (
            "5%",
            lambda first, second, impostor, rng: [sample_sessions([impostor], 3, rng), voiceprints[first]],
        ),
    }


def measure_non_speech(pool, case_count):
    generators = (
        synthesis.generate_music,
        synthesis.generate_music,
        synthesis.generate_beeps,
        synthesis.generate_clicks,
        synthesis.generate_hum,
        synthesis.generate_siren,
    )

    def run_case(rng):
        sound = synthesis.normalize_power(
            generators[rng.integers(len(generators))](15 * WIDE_RATE, WIDE_RATE, rng)
        ) * np.float32(0.05)
        sound, voiceprint = sound + generate_silence(15, rng), pool.voiceprints[pool.sample_target_pair(rng)[0]]
        return is_enrolment_accepted(pool, sound) or any(
            rtsv.segments(voiceprint, sound, WIDE_RATE, false_accept_rate=0.2)
        )

    return (
        "Music, beeps, clicks, hum and sirens, enrolled or accepted",
        format_percentage(run_cases(run_case, case_count, "Sounds")),
        "0%",
    )


def main():
    arguments = make_wideband_parser(__doc__).parse_args()
    pool, rows = SpeakerPool(arguments.manifest, arguments.model), []
    for label, (goal, make_arguments) in make_enrolment_cases(pool).items():

        def run_case(rng, make_arguments=make_arguments):
            first, second = pool.sample_target_pair(rng)
            return is_enrolment_accepted(pool, *make_arguments(first, second, pool.sample_impostor(rng, first), rng))

        rows.append([label, format_percentage(run_cases(run_case, arguments.cases, label)), goal])
    print_table("Enrolments", ["Enrolment", "Passes", "Goal"], [*rows, measure_non_speech(pool, arguments.cases)])


if __name__ == "__main__":
    main()
