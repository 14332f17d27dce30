"""`rtsv segments`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rtsv.cli import options, output, recordings
from rtsv.errors import escape_unprintable
from rtsv.result import Result

if TYPE_CHECKING:
    from rtsv.audio.source import Source
    from rtsv.storage.store import Store

UNKNOWN_SPEAKER = "<other>"  # cannot collide with a speaker's name, in which `<` is escaped


def _format_rttm_line(recording: str, turn: Result) -> str:
    speaker = recordings.escape_rttm_field(turn.name) if turn.name else UNKNOWN_SPEAKER
    return recordings.format_rttm_line(recording, turn.start_seconds, turn.end_seconds, speaker)


def _format_text_line(turn: Result) -> str:
    candidate_text = (
        f"  perhaps {escape_unprintable(turn.candidate)}, {turn.probability:.0%}"
        if turn.probability > 0.5 and not turn
        else ""
    )
    speaker = escape_unprintable(turn.name) if turn.name else "(someone else)" if turn.reason is None else "(not sure)"
    return f"{turn.start_seconds:8.2f} {turn.end_seconds:8.2f}  {speaker:16} llr {turn.llr:+6.1f}{candidate_text}"


@click.command()
@recordings.add_timeline_options
@options.add_search_options
def segments(
    *,
    paths: tuple[str, ...],
    names: tuple[str, ...],
    rttm: bool,
    plot: Path | None,
    store: Store,
    model: str | None,
    false_accept_rate: float,
    open_input: options.OpenAudio,
    confirm: bool | str,
    as_json: bool,
) -> int:
    """Say who of those enrolled spoke when."""
    ids = recordings.find_recordings(paths, plot, rttm=rttm, as_json=as_json)
    speakers = options.select_speakers(store, names, model)
    from rtsv.diarization.segments import iter_segments
    from rtsv.runtime.job import build_search_jobs

    build_search_jobs(speakers, false_accept_rate, confirm=confirm)  # reports an invalid search once, not for each file

    def print_turns(file: str, source: Source) -> None:
        plotted_turns = []
        for turn in iter_segments(speakers, source, false_accept_rate, confirm):
            plotted_turns += [turn] if plot else []
            if as_json:
                output.print_json({"file": file, **turn.as_json()})
            else:
                output.print_line(_format_rttm_line(ids[file], turn) if rttm else _format_text_line(turn))
        if plot:
            from rtsv.evaluation.timeline_plot import save_timeline

            save_timeline(plotted_turns, plot)

    return recordings.process_recordings(list(ids), open_input, print_turns, as_text=not (rttm or as_json))
