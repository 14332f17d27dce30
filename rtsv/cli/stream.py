"""`rtsv listen`, `rtsv replay` and `rtsv devices`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rtsv.cli import options, output
from rtsv.cli.diarize import load_model_and_speakers, print_live_turns
from rtsv.errors import RtsvError

if TYPE_CHECKING:
    from rtsv.bus.links import Transport
    from rtsv.diarization.live import LiveDiarizer
    from rtsv.runtime.events import Event
    from rtsv.runtime.job import Job, Window
    from rtsv.storage.store import Store

_DIARIZE_BLOCKS_PER_SECOND = 20
_shared_options = options.combine_options(
    options.store,
    options.model,
    options.false_accept_rate,
    options.window,
    click.option("--diarize", is_flag=True, help="Label everyone's turns, whether or not they are enrolled."),
    click.option("--once", is_flag=True, help="Stop at the first accept or reject."),
    click.option("--timeout", type=options.SECONDS, metavar="SECONDS", help="Stop after this long."),
    options.transport,
    click.option("--publish", metavar="ENDPOINT", help="Publish results, on ipc://PATH or tcp://127.0.0.1:PORT."),
    options.add_confirmation_options,
    options.as_json,
)


def _build_jobs(
    name: str | None,
    *,
    store: Store,
    model: str | None,
    false_accept_rate: float,
    window: Window,
    confirm: bool | str,
    with_turns: bool = False,
) -> list[Job]:
    speakers = options.select_speakers(store, name, model)
    from rtsv.runtime.job import build_search_jobs
    from rtsv.runtime.programs import get_search_purpose

    purpose = get_search_purpose(with_turns=with_turns)
    return build_search_jobs(speakers, false_accept_rate, window, confirm=confirm, purpose=purpose)


def _check_diarize_options() -> None:
    context = click.get_current_context()
    for name in ("once", "publish", "learn", "window", "transport"):
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            raise RtsvError(f"--{name} does not go with --diarize")


def _create_diarizer(name: str | None, sample_rate: int, job_options: dict[str, Any]) -> LiveDiarizer:
    """Return a diarizer whose kernels are loaded, so that a live source does not have to wait for them."""
    from rtsv.diarization.live import LiveDiarizer, load_kernels

    model, speakers = load_model_and_speakers(job_options["store"], name, job_options["model"])
    load_kernels(model)
    return LiveDiarizer(model, sample_rate, speakers, job_options["false_accept_rate"], job_options["confirm"])


@click.command()
@click.argument("name", required=False)
@click.option("--record", type=options.FILE, help="Keep the stream in this new file, for `rtsv replay`.")
@options.learn
@options.device
@options.channel
@_shared_options
def listen(
    *,
    name: str | None,
    record: Path | None,
    learn: bool,
    device: str | None,
    channel: int | None,
    diarize: bool,
    once: bool,
    timeout: float | None,
    transport: Transport,
    publish: str | None,
    as_json: bool,
    **job_options: Any,
) -> int:
    """Verify NAME at the microphone, or with no name, say who is speaking."""
    if diarize:
        _check_diarize_options()
    jobs = [] if diarize else _build_jobs(name, with_turns=learn, **job_options)
    from rtsv.audio.microphone import Microphone
    from rtsv.audio.pacing import trim_source
    from rtsv.audio.recording import Recorder
    from rtsv.bus.config import PipelineConfig
    from rtsv.bus.sink import Sink
    from rtsv.bus.supervisor import Bus, get_block_size
    from rtsv.cli.display import open_display
    from rtsv.cli.monitor import StreamMonitor
    from rtsv.enrolment.learning import learn_if_sure

    if record and record.exists():
        raise RtsvError(f"{record} already exists; record to a new file")
    microphone = Microphone(device, channel)
    configs = [PipelineConfig(job, microphone.sample_rate) for job in jobs]
    diarizer = _create_diarizer(name, microphone.sample_rate, job_options) if diarize else None
    with contextlib.ExitStack() as stack:
        if not diarizer:
            bus, sink = stack.enter_context(Bus(configs, transport)), Sink(configs)
        block_size = microphone.sample_rate // _DIARIZE_BLOCKS_PER_SECOND if diarizer else get_block_size(configs)
        source = stack.enter_context(microphone.open_source(block_size))
        recorder = stack.enter_context(contextlib.closing(Recorder(record, microphone.sample_rate))) if record else None
        output.print_message("Listening. Ctrl-C stops.")
        if diarizer:
            source = source.observe_blocks(recorder.write) if recorder else source
            return print_live_turns(diarizer, trim_source(source, 0, timeout), as_json=as_json)
        show_event = stack.enter_context(open_display(sink, searching=name is None, as_json=as_json))

        def handle_event(event: Event) -> None:
            show_event(event)
            if learn and event.kind == "utterance":
                learn_if_sure(job_options["store"], event.result)

        return StreamMonitor(once, timeout, publish).run_stream(
            bus, source, sink, handle_event, recorder.write if recorder else None
        )


@click.command()
@click.argument("file")
@click.argument("name", required=False)
@click.option("--fast", is_flag=True, help="As fast as possible, not at the recording's own pace.")
@options.add_audio_input_options
@_shared_options
def replay(
    *,
    file: str,
    name: str | None,
    fast: bool,
    open_input: options.OpenAudio,
    diarize: bool,
    once: bool,
    timeout: float | None,
    transport: Transport,
    publish: str | None,
    as_json: bool,
    **job_options: Any,
) -> int:
    """Stream a recording, an audio file or standard input (-) through the bus."""
    if diarize:
        _check_diarize_options()
        from rtsv.audio.pacing import throttle_to_real_time, trim_source

        source = trim_source(open_input(file), 0, timeout)
        diarizer = _create_diarizer(name, source.sample_rate, job_options)
        if not (fast or source.piped):
            source = throttle_to_real_time(source, source.sample_rate // _DIARIZE_BLOCKS_PER_SECOND)
        return print_live_turns(diarizer, source, as_json=as_json)
    jobs = _build_jobs(name, **job_options)
    from rtsv.bus.sink import Sink
    from rtsv.bus.supervisor import Bus, prepare_playback
    from rtsv.cli.display import open_display
    from rtsv.cli.monitor import StreamMonitor, open_with_timeout

    configs, source = prepare_playback(jobs, open_with_timeout(timeout, lambda: open_input(file)), fast=fast)
    sink = Sink(configs)
    with Bus(configs, transport) as bus, open_display(sink, searching=name is None, as_json=as_json) as show_event:
        return StreamMonitor(once, timeout, publish).run_stream(bus, source, sink, show_event)


@click.command()
@options.as_json
def devices(*, as_json: bool) -> None:
    """List the microphones."""
    from rtsv.audio.microphone import list_input_devices

    output.print_records(list_input_devices(), as_json=as_json)
