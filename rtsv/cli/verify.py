"""`rtsv verify` and `rtsv identify`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rtsv.cli import options, output
from rtsv.errors import escape_unprintable

if TYPE_CHECKING:
    from rtsv.storage.store import Store


@click.command()
@click.argument("name")
@click.argument("file")
@click.option("--plot", type=options.FILE, help="Draw the recording's first two minutes (needs the plot extra).")
@options.add_search_options
def verify(
    *,
    name: str,
    file: str,
    plot: Path | None,
    store: Store,
    model: str | None,
    false_accept_rate: float,
    open_input: options.OpenAudio,
    confirm: bool | str,
    as_json: bool,
) -> int:
    """Judge whether FILE is NAME speaking."""
    options.check_output_path(plot, inputs=[file])
    speakers = options.select_speakers(store, name, model)
    from rtsv import api

    source = open_input(file)
    if plot:
        from rtsv.evaluation.recording_plot import attach_plot

        source = attach_plot(source, speakers, plot, false_accept_rate, confirm)
    result = api.verify(speakers, source, false_accept_rate=false_accept_rate, confirm=confirm)
    if as_json:
        output.print_json(result.as_json())
    else:
        output.print_line(output.format_result(result))
    return output.EXIT_CODES[result.verdict]


@click.command()
@click.argument("file")
@options.add_search_options
def identify(
    *,
    file: str,
    store: Store,
    model: str | None,
    false_accept_rate: float,
    open_input: options.OpenAudio,
    confirm: bool | str,
    as_json: bool,
) -> int:
    """Say who of those enrolled speaks in FILE, or nobody."""
    speakers = options.select_speakers(store, None, model)
    from rtsv import api

    result = api.identify(speakers, open_input(file), false_accept_rate=false_accept_rate, confirm=confirm)
    if as_json:
        output.print_json(result.as_json())
    else:
        output.print_line(output.format_result(result, searching=True))
        ranked = sorted((result.llrs or {}).items(), key=lambda pair: -pair[1])
        output.print_table([[f"{llr:+8.2f}", escape_unprintable(name)] for name, llr in ranked])
    return output.EXIT_CODES[result.verdict]
