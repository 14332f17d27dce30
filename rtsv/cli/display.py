"""Stream output: a live panel if stdout is a terminal, otherwise text lines or JSON."""

import contextlib
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rtsv.cli import output
from rtsv.errors import escape_unprintable
from rtsv.result import Verdict

if TYPE_CHECKING:
    from rtsv.bus.sink import Sink
    from rtsv.runtime.events import Event

type EventHandler = Callable[[Event], None]

_METER_WIDTH, _MAX_LABEL_LENGTH = 40, 20
_BARS = "▁▂▃▄▅▆▇█"
_LLR_RANGE, _LEVEL_RANGE_DB = 10.0, 70.0
_STYLES = {Verdict.ACCEPT: "bold green", Verdict.REJECT: "bold red", Verdict.UNDECIDED: "yellow"}


def format_sparkline(llrs: Iterable[float]) -> str:
    return "".join(_BARS[int(min(max((llr / _LLR_RANGE + 1) / 2, 0), 0.999) * len(_BARS))] for llr in llrs)


def format_meter(fraction: float) -> str:
    filled = round(_METER_WIDTH * min(max(fraction, 0), 1))
    return "█" * filled + "·" * (_METER_WIDTH - filled)


def format_level_row(sink: Sink) -> tuple[str, str]:
    return (
        "level",
        f"{format_meter(1 + sink.decoder.level_db / _LEVEL_RANGE_DB)} {max(sink.decoder.level_db, -99):4.0f} dB  "
        f"{'speech' if sink.decoder.is_speech else ''}",
    )


def _format_speaker_row(name: str, llr: float, *, accepted: bool) -> tuple[str, Text]:
    style = _STYLES[Verdict.ACCEPT] if accepted else ""
    return escape_unprintable(name)[:_MAX_LABEL_LENGTH], Text(
        f"{format_meter((llr / _LLR_RANGE + 1) / 2)} {llr:+5.1f}", style
    )


def build_grid(*rows: tuple[str, str | Text]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(no_wrap=True)
    for label, value in rows:
        table.add_row(Text(label), value if isinstance(value, Text) else Text(value))
    return table


def create_live_display(render: Callable[[], RenderableType], *, stderr: bool = False) -> Live:
    """Return a display that redraws in its own thread, so that a slow terminal does not block the stream."""
    return Live(get_renderable=render, console=Console(stderr=stderr), refresh_per_second=8, transient=True)


def format_event(event: Event, *, searching: bool) -> str:
    result = event.result
    time_text = (
        f"{result.start_seconds:.2f}-{result.end_seconds:.2f}"
        if event.kind == "utterance"
        else f"{result.end_seconds:.2f}"
    )
    return f"{time_text:>13} s  {event.kind:9}  {output.format_result(result, searching=searching)}"


@contextlib.contextmanager
def open_display(
    sink: Sink, *, searching: bool = False, as_json: bool = False, running_interval: int = 1
) -> Iterator[EventHandler]:
    """Yield a function that shows an event. Text output keeps one running event in every `running_interval`."""
    if as_json:
        yield lambda event: output.print_json(event.as_json(sink.lost_seconds))
        return
    if not sys.stdout.isatty():
        running_counter = itertools.count(1)

        def print_event(event: Event) -> None:
            if event.kind != "running" or next(running_counter) % running_interval == 0:
                output.print_line(format_event(event, searching=searching))

        yield print_event
        return

    llr_history = deque[float](maxlen=_METER_WIDTH)

    def render_panel() -> Table:
        result, lost_text = sink.result, f"  ({sink.lost_seconds:.1f} s lost)" if sink.lost_seconds else ""
        speaker_llrs = sorted(sink.get_top_llrs().items()) if searching else []
        return build_grid(
            ("time", f"{sink.decoder.seconds:.1f} s, {sink.decoder.speech_seconds:.1f} s of it speech{lost_text}"),
            format_level_row(sink),
            ("SNR", f"{result.snr_db:.0f} dB" if result.speech_seconds else "-"),
            ("LLR", f"{format_sparkline(llr_history.copy()):{_METER_WIDTH}} {result.llr:+5.1f}"),
            *(
                _format_speaker_row(name, llr, accepted=name == result.name)
                for name, llr in speaker_llrs
                if len(speaker_llrs) > 1
            ),
            ("verdict", Text(output.format_verdict(result, searching=searching), _STYLES[result.verdict])),
        )

    with create_live_display(render_panel) as panel:

        def show_event(event: Event) -> None:
            if event.kind == "running":
                llr_history.append(event.result.llr)
            elif event.kind != "verdict":
                panel.console.print(Text(format_event(event, searching=searching), _STYLES[event.result.verdict]))

        yield show_event
