"""`rtsv enroll`."""

import os
import re
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from rtsv.cli import diarize, options, output
from rtsv.errors import RtsvError, escape_unprintable

if TYPE_CHECKING:
    from rtsv.audio.source import Source
    from rtsv.bus.links import Transport
    from rtsv.enrolment.checks import SessionStatistics
    from rtsv.runtime.job import Job
    from rtsv.storage.model import Model
    from rtsv.storage.store import Store
    from rtsv.storage.voiceprint import Voiceprint

# Times --seconds. Recording then stops, and the speech so far is either enrolled or reported as too short.
_RECORDING_TIMEOUT_FACTOR = 4
_PAUSE_BETWEEN_TURNS_SECONDS = 0.5


def _select_label(
    open_source: Callable[[], Source], label: str, speaker_count: int | None, store: Store, model: Model
) -> Source:
    """Return the turns that `rtsv diarize` gives `label`. The recording is read twice, not kept in memory."""
    from rtsv.audio.pacing import select_spans
    from rtsv.diarization.offline import diarize_source
    from rtsv.models.neural.config import NeuralConfig
    from rtsv.runtime.speakers import Speakers

    finder, speakers = diarize.load_model_and_speakers(store, None, None)
    finder = model if isinstance(model.recipe, NeuralConfig) else finder
    turns, _ = diarize_source(finder, open_source(), speakers, speaker_count)
    if label not in speakers and (match := re.fullmatch(r"speaker[ _](\d+)", label)):  # RTTM has the second form
        label = f"speaker {match[1]}"
        if speakers and all(turn.label != label for turn in turns):  # the speaker may have been given a name since
            turns, _ = diarize_source(finder, open_source(), Speakers({}), speaker_count)
    return select_spans(open_source(), diarize.find_label_spans(turns, label), _PAUSE_BETWEEN_TURNS_SECONDS)


def _record_session(
    job: Job, existing: Voiceprint | None, device: str | None, seconds: float, transport: Transport, *, force: bool
) -> SessionStatistics:
    from rtsv.audio.microphone import Microphone
    from rtsv.bus.config import PipelineConfig
    from rtsv.bus.sink import Sink
    from rtsv.bus.supervisor import Bus
    from rtsv.cli import display
    from rtsv.enrolment.extraction import SpeakerChecker
    from rtsv.storage.model import DATA_DIRECTORY

    microphone = Microphone(device, click.get_current_context().params["channel"])
    config = PipelineConfig(job, microphone.sample_rate)
    sink, checker = Sink([config]), SpeakerChecker(job, microphone.sample_rate, existing, force=force)
    with Bus([config], transport) as bus, microphone.open_source(config.block_size) as captured:
        source = checker.tap_source(captured)
        click.echo("Read this aloud in your everyday voice, or just talk, until the bar is full:\n", err=True)
        click.echo(textwrap.indent((DATA_DIRECTORY / "passage.txt").read_text(), "    "), err=True)

        def format_progress_row() -> tuple[str, str]:
            speech_seconds = sink.decoder.speech_seconds
            return "speech", f"{display.format_meter(speech_seconds / seconds)} {speech_seconds:4.1f} of {seconds:g} s"

        with display.create_live_display(
            lambda: display.build_grid(display.format_level_row(sink), format_progress_row()), stderr=True
        ):
            for messages in bus.run(source):
                sink.decode_messages(messages)
                if (
                    sink.decoder.speech_seconds >= seconds
                    or sink.decoder.seconds >= _RECORDING_TIMEOUT_FACTOR * seconds
                ):
                    source.stop()
    return checker.finish(None, sink.get_session())


@click.command()
@click.argument("name")
@click.argument("files", nargs=-1)
@click.option("--add", is_flag=True, help="Add a recording session to NAME's voiceprint.")
@click.option("--replace", is_flag=True, help="Start NAME's voiceprint over.")
@click.option("--force", is_flag=True, help="Even if it sounds like two people, or with --add, someone else.")
@click.option(
    "--start", type=options.FiniteFloatRange(0, 1e9), default=0.0, metavar="SECONDS", help="Use each file from here on."
)
@click.option("--end", type=options.SECONDS, metavar="SECONDS", help="And up to here, such as one turn of `segments`.")
@click.option("--label", help='Use only this speaker of `rtsv diarize FILE`, such as "speaker 2".')
@diarize.speaker_count_option
@click.option("--seconds", type=options.SECONDS, default=20.0, help="How much speech to take from the microphone.")
@options.combine_options(
    options.device,
    options.transport,
    options.store,
    options.model,
    options.add_audio_input_options,
    options.add_confirmation_options,
    options.as_json,
)
def enroll(
    *,
    name: str,
    files: tuple[str, ...],
    add: bool,
    replace: bool,
    force: bool,
    start: float,
    end: float | None,
    label: str | None,
    speaker_count: int | None,
    seconds: float,
    device: str | None,
    transport: Transport,
    store: Store,
    model: str | None,
    open_input: options.OpenAudio,
    confirm: bool | str,
    as_json: bool,
) -> None:
    """Enrol NAME from FILES, one per recording session, or from the microphone."""
    if add and replace:
        raise RtsvError("--add and --replace contradict each other")
    if label is not None and (len(files) != 1 or start or end or not os.path.isfile(files[0])):
        raise RtsvError("--label needs one existing file, not a pipe, and no --start or --end")
    if speaker_count and label is None:
        raise RtsvError("--speaker-count needs --label")
    if not add and not replace:
        store.check_name_available(name)

    from rtsv.audio.pacing import trim_source
    from rtsv.enrolment.extraction import extract_statistics, validate_sessions
    from rtsv.enrolment.learning import save_sessions
    from rtsv.runtime.job import build_enrolment_job

    existing = options.select_speakers(store, name, model)[name] if add else None
    job = build_enrolment_job(existing.model if existing else store.resolve_model(model), confirm, existing)
    if not files and not add and seconds < job.model.recipe.enrolment_seconds:
        raise RtsvError(f"this model needs --seconds of at least {job.model.recipe.enrolment_seconds:g}")
    sources = (
        trim_source(open_input(file), start, end)
        if label is None
        else _select_label(lambda: open_input(files[0]), label, speaker_count, store, store.resolve_model(model))
        for file in files
    )
    session_statistics = [extract_statistics(job, source, existing, force=force) for source in sources]
    sessions = validate_sessions(
        session_statistics or [_record_session(job, existing, device, seconds, transport, force=force)], force=force
    )
    voiceprint, warning = save_sessions(store, name, sessions, add=add, replace=replace)
    if warning:
        output.print_message(warning)
    if as_json:
        output.print_json(voiceprint.build_summary(name))
    else:
        output.print_line(
            f"Enrolled {escape_unprintable(name)}: {voiceprint.speech_seconds:.1f} s of speech, "
            f"{voiceprint.sessions} session(s)."
        )
