"""`rtsv diarize`, and the --diarize option of `listen` and `replay`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rtsv.cli import options, output, recordings
from rtsv.errors import RtsvError, escape_unprintable, prefix_errors

if TYPE_CHECKING:
    from rtsv.audio.source import Source
    from rtsv.diarization.live import LiveDiarizer
    from rtsv.diarization.turn import Turn
    from rtsv.runtime.speakers import Speakers
    from rtsv.storage.model import Model
    from rtsv.storage.store import Store

speaker_count_option = click.option(
    "--speaker-count", type=click.IntRange(1, 100), metavar="N", help="How many people speak, if you know."
)


def load_model_and_speakers(
    store: Store, names: str | Sequence[str] | None, model: str | None
) -> tuple[Model, Speakers]:
    """Return the model that finds the speakers, and those who can be named, whichever model they were enrolled with."""
    from rtsv.diarization.blocks import load_neural_model

    return load_neural_model(store.resolve_model(model)), options.select_speakers(store, names, None)


def _format_text_line(turn: Turn) -> str:
    name_text = f" ({turn.name})" if turn.name not in (None, turn.label) else ""
    return f"{turn.start_seconds:8.2f} {turn.end_seconds:8.2f}  {escape_unprintable(turn.label + name_text)}"


def _format_rttm_line(recording: str, turn: Turn) -> str:
    field = recordings.escape_rttm_field(turn.name) if turn.name else turn.label.replace(" ", "_")
    return recordings.format_rttm_line(recording, turn.start_seconds, turn.end_seconds, field)


def find_label_spans(turns: Sequence[Turn], label: str) -> list[tuple[float, float]]:
    """Return the times of the turns that have `label`."""
    labels = list(dict.fromkeys(turn.label for turn in turns))
    if label not in labels:
        raise RtsvError(f"no one here has the label {label!r}; the labels are {', '.join(map(repr, labels))}")
    return [(turn.start_seconds, turn.end_seconds) for turn in turns if turn.label == label]


def print_live_turns(diarizer: LiveDiarizer, source: Source, *, as_json: bool) -> int:
    """Print the turns of `source` as they end, until it does or Ctrl-C is pressed. Return the exit code."""

    def print_turns(turns: Iterable[Turn]) -> None:
        for turn in turns:
            if as_json:
                output.print_json({"event": "turn", **turn.as_json()})
            else:
                output.print_line(_format_text_line(turn))

    exit_code = 0
    try:
        with prefix_errors(source.name):
            for block in source.blocks:
                print_turns(diarizer.end_turn() if block.gap else ())
                print_turns(diarizer.push(block.samples))
    except KeyboardInterrupt:
        exit_code = output.EXIT_INTERRUPTED
    print_turns(diarizer.finish())
    return exit_code


@click.command()
@recordings.add_timeline_options
@speaker_count_option
@click.option("--transcript", type=options.FILE, help="Print this Whisper JSON, SRT or WebVTT file with its speakers.")
@options.add_search_options
def diarize(
    *,
    paths: tuple[str, ...],
    names: tuple[str, ...],
    rttm: bool,
    plot: Path | None,
    speaker_count: int | None,
    transcript: Path | None,
    store: Store,
    model: str | None,
    false_accept_rate: float,
    open_input: options.OpenAudio,
    confirm: bool | str,
    as_json: bool,
) -> int:
    """Say who spoke when, whether or not they are enrolled."""
    ids = recordings.find_recordings(paths, plot, rttm=rttm, as_json=as_json)
    if transcript and (len(ids) != 1 or rttm or as_json):
        raise RtsvError("--transcript takes one recording and prints its own format, so not --rttm or --json")
    options.check_output_path(plot, inputs=[transcript])
    from rtsv.diarization import transcripts
    from rtsv.diarization.offline import diarize_source

    cues = transcripts.read_transcript(transcript) if transcript else None
    loaded_model, speakers = load_model_and_speakers(store, names, model)

    def print_turns(file: str, source: Source) -> None:
        turns, seconds = diarize_source(loaded_model, source, speakers, speaker_count, false_accept_rate, confirm)
        if cues:
            with prefix_errors(transcript):
                output.print_document(transcripts.add_speakers(cues, turns, seconds))
        for turn in () if cues else turns:
            if as_json:
                output.print_json({"file": file, **turn.as_json()})
            else:
                output.print_line(_format_rttm_line(ids[file], turn) if rttm else _format_text_line(turn))
        if plot:
            from rtsv.evaluation.timeline_plot import save_speaker_timeline

            save_speaker_timeline(turns, plot)

    return recordings.process_recordings(list(ids), open_input, print_turns, as_text=not (rttm or as_json))
