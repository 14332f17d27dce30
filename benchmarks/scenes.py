"""Staged scenes at default settings: guests, conversations, a family's commands, long streams and large searches."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.identification import IdentificationErrorRate

import rtsv
from benchmarks.common import WIDE_RATE, format_percentage, load_sessions, make_wideband_parser, print_table
from benchmarks.shared_channels import make_rooms
from benchmarks.speaker_pool import SpeakerPool, generate_silence, run_cases, sample_excerpt, try_enrol
from rtsv.parallel import map_with_progress

FRAME_SAMPLES = WIDE_RATE // 100


def detect_speech(samples):
    """Return whether each 10 ms frame's power is within 25 dB of the 95th percentile."""
    power = np.mean(samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES) ** 2, axis=1)
    return power > np.quantile(power, 0.95) / 10**2.5


def mark_accepted_frames(turns, frame_count):
    """Return whether each of `frame_count` 10 ms frames lies in an accepted turn."""
    is_accepted = np.zeros(frame_count, bool)
    for turn in filter(None, turns):
        is_accepted[round(100 * turn.start_seconds) : round(100 * turn.end_seconds)] = True
    return is_accepted


def measure_guests(pool, case_count):
    def run_case(rng, gap_seconds, has_background):
        enrolment_index, test_index = pool.sample_target_pair(rng)
        impostor_speech = pool.sample_speech(impostor_index := pool.sample_impostor(rng, test_index), 1.5, rng)
        audio = np.concatenate(
            [
                generate_silence(0.5, rng),
                pool.sample_speech(test_index, 5, rng),
                generate_silence(gap_seconds, rng),
                impostor_speech,
                generate_silence(1, rng),
            ]
        )
        audio = pool.add_background_speech(audio, 20, rng, test_index, impostor_index) if has_background else audio
        is_accepted = mark_accepted_frames(
            rtsv.segments(pool.voiceprints[enrolment_index], audio, WIDE_RATE), len(audio) // FRAME_SAMPLES
        )
        return is_accepted[round(100 * (5.5 + gap_seconds)) :][:150][detect_speech(impostor_speech)].mean() > 0.5

    def run_speaker_change_case(rng, target_seconds, impostor_seconds):
        enrolment_index, test_index = pool.sample_target_pair(rng)
        audio = np.concatenate(
            [
                pool.sample_speech(test_index, target_seconds, rng),
                pool.sample_speech(pool.sample_impostor(rng, test_index), impostor_seconds, rng),
            ]
        )
        return bool(rtsv.verify(pool.voiceprints[enrolment_index], audio, WIDE_RATE))

    for label, goal, case_function in (
        (
            "A guest's 1.5 s, 0.2 s after the owner's 5 s: in an accepted turn",
            "10%",
            lambda rng: run_case(rng, 0.2, False),
        ),
        ("The same after 1 s, with radio talk 20 dB down", "3%", lambda rng: run_case(rng, 1, True)),
        (
            "`verify` on 12 s of the owner, then 12 s of a stranger: accepted",
            "5%",
            lambda rng: run_speaker_change_case(rng, 12, 12),
        ),
        ("The same with 10 s and 3 s", "2%", lambda rng: run_speaker_change_case(rng, 10, 3)),
    ):
        yield label, format_percentage(run_cases(case_function, case_count, "Guests")), goal


def measure_conversations(pool, case_count):
    def run_case(rng):
        enrolment_index, test_index = pool.sample_target_pair(rng)
        chunks = [generate_silence(0.5, rng)]
        label_chunks = [np.zeros(50)]
        reference = Annotation()
        hypothesis = Annotation()
        for session_index in rng.permutation([test_index, pool.sample_impostor(rng, test_index)]).tolist() * 3:
            speech = pool.sample_speech(session_index, rng.integers(20, 81) / 10 + 1e-6, rng)
            start_seconds = sum(map(len, chunks)) / WIDE_RATE
            chunks += [speech, generate_silence(0.2, rng)]
            label_chunks += [detect_speech(speech) * (1 if session_index == test_index else 2), np.zeros(20)]
            reference[Segment(start_seconds, start_seconds + len(speech) / WIDE_RATE)] = (
                "owner" if session_index == test_index else "other"
            )
        turns = rtsv.segments(pool.voiceprints[enrolment_index], np.concatenate(chunks), WIDE_RATE)
        frame_labels = np.concatenate(label_chunks)
        for turn in turns:
            hypothesis[Segment(turn.start_seconds, turn.end_seconds)] = "owner" if turn else "other"
        error = IdentificationErrorRate(collar=0.5)(
            reference, hypothesis, uem=Timeline([Segment(0, len(frame_labels) / 100)])
        )
        is_accepted = mark_accepted_frames(turns, len(frame_labels))
        return is_accepted[frame_labels == 1].mean(), is_accepted[frame_labels == 2].mean(), error

    target_recall, false_alarms, error = run_cases(run_case, case_count // 2, "Conversations").T
    label = "Turns of 2-8 s, 0.2 s apart: the owner's speech found / the other's marked"
    yield label, f"{format_percentage(target_recall)} / {format_percentage(false_alarms)}", "88% / 3%"
    yield "Their identification error rate, by `pyannote.metrics` with a collar of 0.5 s", format_percentage(error), ""


def sample_command(pool, session_index, rng, background_exclusions=()):
    """Return a 2 s command between pauses.

    If `background_exclusions` lists sessions, add background speech at 15 dB SNR from a speaker who is in none of them.
    """
    audio = np.concatenate(
        [generate_silence(0.7, rng), pool.sample_speech(session_index, 2, rng), generate_silence(0.7, rng)]
    )
    return pool.add_background_speech(audio, 15, rng, *background_exclusions) if background_exclusions else audio


def measure_households(pool, case_count):
    def run_case(rng):
        household = pool.sample_household(4, rng)
        speakers = rtsv.Speakers({str(index): pool.voiceprints[index] for index, _ in household})
        member_sessions = [index for index, _ in household]
        conditions = [
            (household[0][1], ()),
            (household[0][1], member_sessions),
            (pool.sample_impostor(rng, *member_sessions), ()),
        ]
        results = [
            rtsv.identify(speakers, sample_command(pool, session_index, rng, background_exclusions), WIDE_RATE)
            for session_index, background_exclusions in conditions
        ]
        return [
            (
                result.name == str(member_sessions[0]),
                bool(result),
                result.candidate == str(member_sessions[0]),
                result.probability,
            )
            for result in results
        ]

    clean, noisy, impostor = run_cases(run_case, 2 * case_count, "Families").transpose(1, 2, 0)
    yield "A family of four, 2 s commands on another day: named", format_percentage(clean[0]), "85%"
    yield "The same with a television 15 dB down", format_percentage(noisy[0]), "70%"
    yield "Guests given a family member's name", format_percentage(impostor[1]), "2%"
    yield "The family's commands whose `candidate` is right", format_percentage(clean[2]), "95%"
    probabilities, is_correct = np.concatenate([clean[3], impostor[3]]), np.concatenate([clean[2], 0 * impostor[2]])
    for low, high, goal in ((0.8, 0.97, "90%"), (0.97, 1, "")):
        in_bin = (probabilities >= low) & (probabilities <= high)
        label = f"Right when `probability` is {low:g} to {high:g}, with half of the commands from guests"
        yield label, format_percentage(is_correct[in_bin]), goal


def measure_rooms(pool, case_count, manifest):
    rooms = make_rooms(manifest, 3)

    @functools.cache
    def enrol_in_room(session_index, room_index):
        return try_enrol(rooms[room_index](pool.audio[session_index][: 30 * WIDE_RATE]), pool.model)

    def run_case(rng):
        household, room_index = pool.sample_household(4, rng), rng.integers(len(rooms))
        members = [index for index, _ in household]
        target, guest = (
            rooms[room_index](sample_command(pool, session_index, rng), rng.integers(1000))
            for session_index in (household[0][1], pool.sample_impostor(rng, *members))
        )
        outcomes = []
        for get_voiceprint in (
            pool.voiceprints.__getitem__,
            lambda i: enrol_in_room(i, room_index) or pool.voiceprints[i],
        ):
            speakers = rtsv.Speakers({str(index): get_voiceprint(index) for index in members})
            outcomes.append(rtsv.identify(speakers, target, WIDE_RATE).name == str(members[0]))
            outcomes.append(bool(rtsv.identify(speakers, guest, WIDE_RATE)))
        return outcomes

    rates = list(map(format_percentage, run_cases(run_case, 2 * case_count, "Rooms").T))
    yield "A family's commands from across a room: named / guests named", " / ".join(rates[:2]), "70% / 2%"
    yield "The same, when they enrolled across that room", " / ".join(rates[2:]), "70% / 2%"


def measure_learning(pool, case_count):
    def run_case(rng):
        enrolment_index, test_index = pool.sample_target_pair(rng)
        adaptation_commands, target_commands = (
            [
                np.concatenate([generate_silence(0.5, rng), sample_excerpt(half, 2, rng), generate_silence(0.5, rng)])
                for _ in range(10)
            ]
            for half in np.array_split(pool.audio[test_index], 2)
        )
        with tempfile.TemporaryDirectory() as store_directory:
            (store := rtsv.Store(store_directory))["owner"] = initial_voiceprint = pool.voiceprints[enrolment_index]
            turns = [
                turn for audio in adaptation_commands for turn in rtsv.segments(store, audio, WIDE_RATE, learnable=True)
            ]
            adapted_voiceprint = rtsv.learn(store, "owner", turns, force=True)
        impostor_commands = [sample_command(pool, pool.sample_impostor(rng, test_index), rng) for _ in range(10)]
        return [
            np.mean([bool(rtsv.verify(voiceprint, samples, WIDE_RATE)) for samples in commands])
            for commands in (target_commands, impostor_commands)
            for voiceprint in (initial_voiceprint, adapted_voiceprint)
        ]

    target_before, target_after, impostor_before, impostor_after = map(
        format_percentage, run_cases(run_case, case_count // 4, "Learning").T
    )
    yield (
        "An owner's commands accepted, before / after ten labelled ones of that day",
        f"{target_before} / {target_after}",
        "",
    )
    yield "Strangers' commands, the same", f"{impostor_before} / {impostor_after}", ""


def measure_streams(pool, case_count):
    def collect_decisions(voiceprint, audio):
        verifier = rtsv.Verifier(voiceprint, WIDE_RATE)
        return np.array([bool(verifier.push(chunk)) for chunk in audio[: len(audio) // 4000 * 4000].reshape(-1, 4000)])

    def run_case(rng):
        enrolment_index, test_index = pool.sample_target_pair(rng)
        impostor_index, voiceprint = pool.sample_impostor(rng, test_index), pool.voiceprints[enrolment_index]
        decisions = collect_decisions(
            voiceprint,
            np.concatenate([pool.sample_speech(test_index, 20, rng), pool.sample_speech(impostor_index, 4, rng)]),
        )
        first_accept = np.append(decisions[:80], True).argmax()
        accepted_fraction = decisions[first_accept:80].mean() if first_accept < 80 else np.nan
        stale_accept = decisions[-4] if decisions[79] else np.nan
        return (
            (first_accept + 1) / 4 if first_accept < 80 else np.inf,
            accepted_fraction,
            stale_accept,
            collect_decisions(voiceprint, pool.audio[impostor_index][: 60 * WIDE_RATE]).any(),
        )

    seconds_to_accept, accepted_fraction, stale_accept, false_accept = run_cases(run_case, case_count, "Streams").T
    yield (
        "A stream: owners accepted within 20 s",
        f"{format_percentage(seconds_to_accept <= 20)}, half of them by {np.median(seconds_to_accept):.2f} s",
        "90%, 2 s",
    )
    yield "The rest of those 20 s that stays accepted", f"{np.nanmean(accepted_fraction):.1%}", ""
    yield "Accepts that still stand 3 s after a stranger takes over", f"{np.nanmean(stale_accept):.1%}", ""
    yield "Strangers ever accepted in a minute of talking", format_percentage(false_accept), "2%"


def measure_searches(pool, case_count, distractor_manifests):
    """Yield identification rates by gallery size. The gallery is filled from `pool`, then `distractor_manifests`."""
    audio = {
        recording.speaker: samples
        for manifest in distractor_manifests
        for recording, samples in load_sessions(manifest, WIDE_RATE)
        if len(samples) >= 15 * WIDE_RATE
    }
    distractors = map_with_progress(
        lambda samples: try_enrol(samples[: 30 * WIDE_RATE], pool.model), list(audio.values()), "Enrolling"
    )

    def run_case(rng, gallery_size):
        enrolment_index, test_index = pool.sample_target_pair(rng)
        test_sessions = [test_index, pool.sample_impostor(rng, test_index)]
        excluded_speakers = {pool.recordings[session_index].speaker for session_index in test_sessions}
        voiceprints = {
            recording.speaker: voiceprint
            for recording, voiceprint in zip(pool.recordings, pool.voiceprints, strict=True)
            if voiceprint
        }
        gallery = [
            voiceprints[name] for name in rng.permutation(sorted(voiceprints.keys() - excluded_speakers))
        ] + list(filter(None, distractors))
        speakers = rtsv.Speakers(
            {
                str(index): voiceprint
                for index, voiceprint in enumerate([pool.voiceprints[enrolment_index], *gallery][:gallery_size])
            }
        )
        target_result, impostor_result = (
            rtsv.identify(speakers, pool.sample_speech(session_index, 7, rng), WIDE_RATE)
            for session_index in test_sessions
        )
        return target_result.name == "0", bool(impostor_result), len(speakers)

    for gallery_size, goal in ((1, ""), (29, "70% / 1%"), (100, "")):
        identified, false_accepts, gallery_sizes = run_cases(
            lambda rng, gallery_size=gallery_size: run_case(rng, gallery_size), case_count, "Searches"
        ).T
        label = f"7 s against {gallery_sizes.min():.0f} enrolled: the right person named / strangers named"
        yield label, f"{format_percentage(identified)} / {format_percentage(false_accepts)}", goal


SCENARIOS = {
    "guests": measure_guests,
    "conversations": measure_conversations,
    "families": measure_households,
    "rooms": measure_rooms,
    "learning": measure_learning,
    "streams": measure_streams,
    "searches": measure_searches,
}


def main():
    parser = make_wideband_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SCENARIOS), default=list(SCENARIOS))
    parser.add_argument("--fill", nargs="*", type=Path, default=[], help="manifests of more speakers to search among")
    arguments = parser.parse_args()
    pool = SpeakerPool(arguments.manifest, arguments.model)
    extra_arguments = {"searches": [arguments.fill], "rooms": [arguments.manifest]}
    rows = [
        row for name in arguments.only for row in SCENARIOS[name](pool, arguments.cases, *extra_arguments.get(name, ()))
    ]
    print_table("Scenes", ["Scene", "Result", "Goal"], rows)


if __name__ == "__main__":
    main()
