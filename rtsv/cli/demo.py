"""`rtsv demo`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rtsv.cli import options, output
from rtsv.errors import RtsvError, escape_unprintable

if TYPE_CHECKING:
    from rtsv.bus.links import Transport

_TEST_CLIPS = {
    "owner": "The same voice, saying something else",
    "stranger-1": "Another woman's voice",
    "stranger-2": "A man's voice",
}


def _write_samples(output_directory: Path) -> None:
    """Write the audio files that the manual's examples use into `output_directory`."""
    import numpy as np

    from rtsv.audio.files import load_samples
    from rtsv.audio.writing import write_audio
    from rtsv.frontend.settings import WIDEBAND_RATE as RATE
    from rtsv.storage.model import DEMO_DIRECTORY

    enrolment, target, first_impostor, second_impostor = (
        load_samples(DEMO_DIRECTORY / f"{clip}.opus", RATE) for clip in ("owner-enrol", *_TEST_CLIPS)
    )
    turns = [
        (target, 0, 4),
        (second_impostor, 0, 4),
        (first_impostor, 0, 3),
        (target, 4, 8),
        (second_impostor, 4, 8.7),
        (first_impostor, 3, 7),
        (target, 8, 11),
    ]
    conversation = np.concatenate([voice[int(start * RATE) : int(end * RATE)] for voice, start, end in turns])
    clips = {
        "ada-1": enrolment[: 14 * RATE],
        "ada-2": enrolment[14 * RATE :],
        "bob": second_impostor,
        "visitor": target,
        "guest": first_impostor,
    }
    files = {output_directory / f"{name}.wav": samples for name, samples in {**clips, "talk": conversation}.items()}
    output_directory.mkdir(parents=True, exist_ok=True)
    if existing_files := [file for file in files if file.exists()]:
        raise RtsvError(f"{existing_files[0]} already exists; name another directory")
    for file, samples in files.items():
        write_audio(file, [samples], RATE)
    output.print_line(
        escape_unprintable(f"Wrote {', '.join(file.name for file in files)} in {output_directory.absolute()}.")
    )


@click.command()
@click.option("--samples", type=click.Path(file_okay=False, path_type=Path), help="Only write sample files, here.")
@click.option("--fast", is_flag=True, help="Do not wait for the clips to play out.")
@options.model
@options.transport
@options.as_json
def demo(*, samples: Path | None, fast: bool, model: str | None, transport: Transport, as_json: bool) -> int:
    """Enrol a bundled synthetic voice, then stream it and two others over the bus. Nothing is stored."""
    if samples:
        _write_samples(samples)
        return 0
    from rtsv.api import enroll
    from rtsv.audio.files import open_audio
    from rtsv.bus.sink import Sink
    from rtsv.bus.supervisor import Bus, prepare_playback
    from rtsv.cli.display import open_display
    from rtsv.cli.monitor import StreamMonitor
    from rtsv.runtime.job import build_search_jobs
    from rtsv.storage.model import DEMO_DIRECTORY

    voiceprint = enroll(DEMO_DIRECTORY / "owner-enrol.opus", model=model)
    output.print_message(
        f"Enrolled a synthetic voice from {voiceprint.speech_seconds:.0f} s of speech, "
        f"with the {voiceprint.model.recipe.name} model."
    )
    jobs, all_correct = build_search_jobs({"owner": voiceprint}), True
    for clip, description in _TEST_CLIPS.items():
        click.echo(f"\n{description} (synthetic):", err=True)
        configs, source = prepare_playback(
            jobs, open_audio(DEMO_DIRECTORY / f"{clip}.opus"), fast=fast or not sys.stdout.isatty()
        )
        sink = Sink(configs)
        with Bus(configs, transport) as bus, open_display(sink, as_json=as_json, running_interval=4) as show_event:
            if StreamMonitor().run_stream(bus, source, sink, show_event) == output.EXIT_INTERRUPTED:
                return output.EXIT_INTERRUPTED
        all_correct &= bool(sink.result) == (clip == "owner")
    if not all_correct:
        raise RtsvError("the demo's voices were not told apart")
    click.echo("\nThe owner was accepted and the others were turned away. Now try `rtsv enroll YOUR_NAME`.", err=True)
    return 0
