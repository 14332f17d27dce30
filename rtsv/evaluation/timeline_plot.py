"""A timeline of turns, with one row of bars per speaker."""

from collections.abc import Sequence
from pathlib import Path

from rtsv.diarization.turn import Turn
from rtsv.errors import escape_unprintable
from rtsv.evaluation.figures import create_figure, save_figure
from rtsv.result import Result, Verdict

_MAX_LABEL_LENGTH = 30


type Row = tuple[str, str, Sequence[Result | Turn]]  # its label, its colour and its turns


def save_timeline(turns: Sequence[Result], path: Path) -> None:
    """Save a timeline of `turns` to `path`. Rejected and undecided turns each have a row of their own."""
    names = sorted({turn.name for turn in turns if turn.name})
    rows: list[Row] = [(name, f"C{i}", [turn for turn in turns if turn.name == name]) for i, name in enumerate(names)]
    for label, colour, verdict in (("someone else", "0.35", Verdict.REJECT), ("not sure", "0.75", Verdict.UNDECIDED)):
        rows.append((label, colour, [turn for turn in turns if turn.verdict is verdict]))
    _save_rows(rows, path)


def save_speaker_timeline(turns: Sequence[Turn], path: Path) -> None:
    """Save a timeline of `turns` to `path`, with their labels in order of appearance."""
    labels = enumerate(dict.fromkeys(turn.label for turn in turns))
    _save_rows([(label, f"C{i}", [turn for turn in turns if turn.label == label]) for i, label in labels], path)


def _save_rows(rows: Sequence[Row], path: Path) -> None:
    figure = create_figure(9, 0.9 + 0.42 * len(rows))
    axes = figure.subplots()
    for row_index, (_, colour, row_turns) in enumerate(rows):
        spans = [(turn.start_seconds, turn.end_seconds - turn.start_seconds) for turn in row_turns]
        axes.broken_barh(spans, (row_index - 0.35, 0.7), color=colour, linewidth=0)
    axes.set_yticks(range(len(rows)), [escape_unprintable(label)[:_MAX_LABEL_LENGTH] for label, *_ in rows])
    axes.set(xlabel="Seconds", xlim=(0, None), ylim=(len(rows) - 0.4, -0.6), axisbelow=True)
    axes.grid(axis="x", color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    save_figure(figure, path)
