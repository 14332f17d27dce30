"""Error rates and verdicts on the fixed trials, as `rtsv evaluate` gives them, and in each pairing of bandwidths."""

import argparse
import functools
from pathlib import Path

import numpy as np
from scipy import signal

import rtsv
from benchmarks import resemblyzer_baseline
from benchmarks.common import WIDE_RATE, format_eer_with_interval, make_source_factory, print_table
from rtsv.audio.files import load_samples, open_audio
from rtsv.confirm.confirmation import resolve_large_model
from rtsv.evaluation.manifest import read_manifest
from rtsv.evaluation.metrics import Scores, compute_eer
from rtsv.evaluation.scoring import enrol_all_speakers, score_pairs
from rtsv.evaluation.trials import read_trials
from rtsv.parallel import map_with_progress
from rtsv.runtime.job import build_enrolment_job
from rtsv.scoring.records import ACCEPT, REJECT

# The function that opens a 16 kHz enrolment or test recording in each bandwidth condition.
BANDWIDTHS = {
    "wide": open_audio,
    "8 kHz": lambda path: make_source_factory(read_narrowband(path), 8000)(),
    "8 kHz in 16": lambda path: make_source_factory(signal.resample_poly(read_narrowband(path), 2, 1), WIDE_RATE)(),
}
PAIRINGS = [("wide", "8 kHz"), ("8 kHz", "wide"), ("8 kHz", "8 kHz"), ("8 kHz in 16", "8 kHz in 16")]


def read_narrowband(path):
    return signal.resample_poly(load_samples(path, WIDE_RATE), 1, 2)


@functools.cache
def enrol_speakers(model, large_model, enrolment_paths, bandwidth):
    openers = {
        str(paths): [functools.partial(BANDWIDTHS[bandwidth], path) for path in paths] for paths in enrolment_paths
    }
    return enrol_all_speakers(build_enrolment_job(model, large_model), openers)


def score_trials(model, large_model, trials, pairing):
    """Return the outcomes of `trials`. `pairing` holds the enrolment and test keys of `BANDWIDTHS`."""
    speakers = enrol_speakers(model, large_model, tuple(trials.enrolments.values()), pairing[0])
    tests = [functools.partial(BANDWIDTHS[pairing[1]], path) for path in trials.tests.values()]
    return score_pairs(speakers, tests, trials.enrolment_indices, trials.test_indices, confirm=large_model)


def format_row(outcomes, trials, sexes):
    is_target, is_accepted = trials.is_target, outcomes.verdict == ACCEPT
    trial_sexes = np.array([sexes.get(paths[0].stem, "") for paths in trials.enrolments.values()])[
        trials.enrolment_indices
    ]
    sex_masks = [trial_sexes == sex for sex in "fm" if (is_target & (trial_sexes == sex)).any()]
    return [
        format_eer_with_interval(outcomes.llr, is_target, *trials.infer_speakers()),
        " / ".join(f"{100 * compute_eer(outcomes.llr[mask], is_target[mask]):.1f}" for mask in sex_masks),
        f"{100 * is_accepted[is_target].mean():.0f} / {100 * np.mean(outcomes.verdict[is_target] == REJECT):.0f}",
        f"{100 * np.mean(outcomes.score[is_target] > np.quantile(outcomes.score[~is_target], 0.99)):.0f}",
        f"{100 * is_accepted[~is_target].mean():.2f}",
        " / ".join(f"{100 * is_accepted[mask & ~is_target].mean():.2f}" for mask in sex_masks),
        f"{Scores(outcomes.llr, is_target).compute_cllr():.2f}",
        f"{100 * np.mean(~outcomes.scored):.1f}",
    ]


def format_baseline_eer(embed, trials):
    """Return the formatted EER of `trials`, scored by the cosine similarity of the embeddings from `embed`."""
    path_lists = [paths[0] for paths in trials.enrolments.values()], list(trials.tests.values())
    enrolment_embeddings, test_embeddings = (np.array(map_with_progress(embed, paths, "Peer")) for paths in path_lists)
    return format_eer_with_interval(
        (enrolment_embeddings @ test_embeddings.T)[trials.enrolment_indices, trials.test_indices],
        trials.is_target,
        *trials.infer_speakers(),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", type=Path)
    parser.add_argument("--sexes", nargs="*", type=Path, default=[], help="the manifests that the lists were made of")
    parser.add_argument("--models", nargs="*", default=["robust"])
    parser.add_argument("--confirm-model")
    parser.add_argument("--large-model-alone", action="store_true", help="also score --confirm-model by its cosine")
    parser.add_argument("--pairings", action="store_true", help="of the first list, which must be wideband")
    parser.add_argument("--resemblyzer", action="store_true")
    arguments = parser.parse_args()
    conditions = {f"{path.parent.name} {path.stem}": (read_trials(path), ("wide", "wide")) for path in arguments.lists}
    sexes = {
        recording.path.stem: recording.sex for manifest in arguments.sexes for recording in read_manifest(manifest)
    }
    if arguments.resemblyzer:
        embed_samples = resemblyzer_baseline.load_embedder()
        embed = functools.cache(lambda path: embed_samples(load_samples(path, WIDE_RATE), WIDE_RATE))
        print_table(
            "Resemblyzer",
            ["Trials", "EER"],
            [[name, format_baseline_eer(embed, trials)] for name, (trials, _) in conditions.items()],
        )
    if arguments.large_model_alone:
        embed_samples = resolve_large_model(arguments.confirm_model).embed
        embed = functools.cache(lambda path: embed_samples(load_samples(path, WIDE_RATE)))
        rows = [[name, format_baseline_eer(embed, trials)] for name, (trials, _) in conditions.items()]
        print_table("The large model alone, on whole files", ["Trials", "EER"], rows)
    first_trials = next(iter(conditions.values()))[0]
    conditions |= {" against ".join(pairing): (first_trials, pairing) for pairing in PAIRINGS if arguments.pairings}
    header = ["Trials", "EER", "Women / men", "Owners accepted / rejected", "At the best 1% threshold"]
    header += ["Strangers accepted", "Women / men"]
    for name in arguments.models:
        system = rtsv.load_model(name), resolve_large_model(arguments.confirm_model)
        rows = [
            [label, *format_row(score_trials(*system, trials, pairing), trials, sexes)]
            for label, (trials, pairing) in conditions.items()
        ]
        print_table(f"{name}, in percent", [*header, "Cllr", "Not scored"], rows)


if __name__ == "__main__":
    main()
