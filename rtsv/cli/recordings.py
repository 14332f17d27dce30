"""What `rtsv segments` and `rtsv diarize` share: their options, the loop over recordings, and RTTM."""

import math
import re
import sys
import urllib.parse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rtsv.cli import options, output
from rtsv.errors import RtsvError, escape_unprintable

if TYPE_CHECKING:
    from rich.progress import Progress

    from rtsv.audio.source import Block, Source

# pandas, with which pyannote reads RTTM, takes these fields for missing values.
_MISSING_VALUE = re.compile(r"N/?A|n/a|#N/?A|NULL|null|None|-?(NaN|nan|1\.#IND|1\.#QNAN)")

add_timeline_options = options.combine_options(
    click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True),
    click.option("--speaker", "names", multiple=True, metavar="NAME", help="Repeatable.  [default: everyone enrolled]"),
    click.option("--rttm", is_flag=True, help="Print RTTM, as diarization tools read it."),
    click.option("--plot", type=options.FILE, help="Draw one recording's timeline (needs the plot extra)."),
)


def escape_rttm_field(text: str) -> str:
    """Percent-encode `text`, because RTTM fields are space-separated. Distinct names stay distinct."""
    if _MISSING_VALUE.fullmatch(text):
        return f"%{ord(text[0]):02X}{text[1:]}"
    return "".join(
        urllib.parse.quote(char, errors="replace") if re.match(r'[\s%<"]', char) or not char.isprintable() else char
        for char in text
    )


def format_rttm_line(recording: str, start_seconds: float, end_seconds: float, speaker_field: str) -> str:
    times = f"{start_seconds:.3f} {end_seconds - start_seconds:.3f}"
    return f"SPEAKER {escape_rttm_field(recording)} 1 {times} <NA> <NA> {speaker_field} <NA> <NA>"


def find_recordings(paths: Sequence[str], plot: Path | None, *, rttm: bool, as_json: bool) -> dict[str, str]:
    """Check the options, and map each audio file in `paths` to its RTTM id: its stem if all differ, else its path."""
    if rttm and as_json:
        raise RtsvError("choose one of --rttm and --json")
    from rtsv.evaluation.manifest import find_audio_files

    files = [str(file) for path in paths for file in (find_audio_files(Path(path)) if Path(path).is_dir() else [path])]
    options.check_output_path(plot, inputs=files)
    stems = {file: Path(file).stem for file in files}
    if plot:
        from rtsv.evaluation import figures

        figures.check_format(plot)
        if len(stems) > 1:
            raise RtsvError("--plot draws one recording")
    return stems if len(set(stems.values())) == len(stems) else {file: file for file in files}


def _track_progress(source: Source, progress: Progress, completed_count: int) -> Source:
    def advance_progress(block: Block) -> None:
        progress.advance(progress.task_ids[0], len(block.samples) / source.sample_rate / (source.seconds or math.inf))

    progress.update(progress.task_ids[0], completed=completed_count)
    return source.observe_blocks(advance_progress)


def process_recordings(
    files: Sequence[str], open_input: options.OpenAudio, process: Callable[[str, Source], None], *, as_text: bool
) -> int:
    """Call `process` with each of `files` and its source, and return the exit code. An error skips only its file."""
    from rich.console import Console
    from rich.progress import Progress

    progress_options, exit_code = {"disable": not sys.stderr.isatty(), "redirect_stdout": sys.stdout.isatty()}, 0
    with Progress(console=Console(stderr=True), transient=True, **progress_options) as progress:  # type: ignore[arg-type]
        progress.add_task(f"Processing {len(files)} recording(s)", total=len(files))
        for completed_count, file in enumerate(files):
            if len(files) > 1 and as_text:
                output.print_line(escape_unprintable(file))
            try:
                process(file, _track_progress(open_input(file), progress, completed_count))
            except RtsvError as error:
                output.print_message(f"rtsv: error: {error}")
                exit_code = output.EXIT_ERROR
    return exit_code
