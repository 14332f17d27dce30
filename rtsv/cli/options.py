"""Options that several commands share."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rtsv.errors import RtsvError

if TYPE_CHECKING:
    from rtsv.audio.source import Source
    from rtsv.runtime.speakers import Speakers
    from rtsv.storage.store import Store

FILE = click.Path(dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
ANY_PATH = click.Path(exists=True, path_type=Path)
TRANSPORTS = click.Choice(["inproc", "ipc", "tcp"])
CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110}
_ENCODINGS = ["s16le", "s16be", "s24le", "s32le", "f32le", "f64le", "u8", "mulaw", "alaw"]


class FiniteFloatRange(click.FloatRange):
    """A `FloatRange` that also rejects NaN, which passes the range check."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("it is not a number", param, ctx)
        return number


SECONDS = FiniteFloatRange(0, 1e6, min_open=True)


def combine_options[C: Callable[..., Any]](*options: Callable[[C], C]) -> Callable[[C], C]:
    """Return one decorator that applies `options`, in the order in which `--help` lists them."""
    return lambda command: functools.reduce(lambda decorated, option: option(decorated), reversed(options), command)


def _open_store(context: click.Context, _: click.Parameter, directory: str | None) -> Store:
    from rtsv.storage.store import Store

    if directory is None and context.parent:  # as in `rtsv speakers --store DIR remove NAME`
        directory = context.parent.params.get("store")
    return Store(directory)


def _parse_rate(_: click.Context, __: click.Parameter, text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a rate such as 0.01 or 1%") from None


def _parse_settings(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in pair for pair in pairs):
        raise click.BadParameter("expected key=value")
    return dict(pair.split("=", 1) for pair in pairs)


store = click.option(
    "--store",
    metavar="DIR",
    callback=_open_store,
    help="Where voiceprints are kept.  [default: RTSV_STORE, or else your data directory]",
)
model = click.option("--model", metavar="NAME|PATH", help="robust (the default), classic, cohort or a model file.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
false_accept_rate = click.option(
    "--false-accept-rate",
    default="1%",
    metavar="RATE",
    callback=_parse_rate,
    help="How often a stranger may be accepted.",
)
settings = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", callback=_parse_settings, help="Change a recipe setting."
)
window = click.option(
    "--window", type=click.Choice(["recent", "all"]), default="recent", help="Which speech the verdict is about."
)
transport = click.option(
    "--transport", type=TRANSPORTS, default="inproc", help="Workers as threads (inproc) or processes."
)
channel = click.option("--channel", type=click.IntRange(1), help="Use this channel alone, counted from 1.")
seed = click.option("--seed", type=click.IntRange(0), default=0, help="The same seed gives the same result.")
learn = click.option("--learn", is_flag=True, help="Add turns that are beyond doubt to their voiceprints.")
device = click.option("--device", metavar="NAME|INDEX", help="The microphone; see `rtsv devices`.")


def add_confirmation_options[C: Callable[..., Any]](command: C) -> C:
    """Add --confirm and --confirm-model, and pass them to `command` as the library's single `confirm` argument."""

    @click.option("--confirm", is_flag=True, help="Confirm with a large pretrained model (needs the confirm extra).")
    @click.option("--confirm-model", metavar="PATH|OWNER/REPO:FILE", help="That large model; implies --confirm.")
    @functools.wraps(command)
    def wrapper(*, confirm: bool, confirm_model: str | None, **other_options: Any) -> Any:
        return command(confirm=confirm_model or confirm, **other_options)

    return wrapper  # type: ignore[return-value]


type OpenAudio = Callable[[str], Source]


def add_audio_input_options[C: Callable[..., Any]](command: C) -> C:
    """Add the audio format options, and pass `command` an `open_input` function that opens a file with them."""

    @channel
    @click.option("--rate", type=int, help="The input is raw PCM at this sample rate.")
    @click.option("--channels", type=int, help="Of raw PCM.  [default: 1]")
    @click.option(
        "--format",
        "encoding",
        type=click.Choice(_ENCODINGS, case_sensitive=False),
        help="Of raw PCM.  [default: s16le]",
    )
    @functools.wraps(command)
    def wrapper(
        *, channel: int | None, rate: int | None, channels: int | None, encoding: str | None, **other_options: Any
    ) -> Any:
        if rate is None and (channels is not None or encoding):
            raise RtsvError("--channels and --format describe raw PCM, which needs --rate too")

        def open_input(file: str) -> Source:
            from rtsv.audio.files import open_audio
            from rtsv.audio.reader import RawFormat

            return open_audio(
                file,
                channel,
                None if rate is None else RawFormat(rate, 1 if channels is None else channels, encoding or "s16le"),
            )

        return command(open_input=open_input, **other_options)

    return wrapper  # type: ignore[return-value]


def select_speakers(store: Store, names: str | Sequence[str] | None, model: str | None) -> Speakers:
    """Return the speakers in `names`, or all in `store` if there are none, keeping those enrolled with `model`."""
    from rtsv.storage.model import SHIPPED_MODELS

    names = [names] if isinstance(names, str) else names
    voiceprints, unreadable_count = (
        ({name: store[name] for name in names}, 0) if names else store.load_readable_voiceprints()
    )
    matching = voiceprints
    if (
        model in SHIPPED_MODELS or model in store.list_model_ids()
    ):  # a shipped model's name also matches its earlier releases
        matching = {
            name: voiceprint
            for name, voiceprint in voiceprints.items()
            if model in (voiceprint.model.recipe.name, voiceprint.model.id)
        }
    elif model is not None:
        loaded_model = store.resolve_model(model)
        matching = {
            name: dataclasses.replace(voiceprint, model=loaded_model)
            for name, voiceprint in voiceprints.items()
            if voiceprint.model.id == loaded_model.id
        }
    if voiceprints and not matching:
        used_models = ", ".join(
            sorted({f"{voiceprint.model.recipe.name} {voiceprint.model.id}" for voiceprint in voiceprints.values()})
        )
        raise RtsvError(
            f"{repr(names[0]) if names else 'everyone here'} was enrolled with {used_models}, not with {model}"
        )
    from rtsv.runtime.speakers import Speakers

    return Speakers(matching, unreadable_count)


def check_output_path(path: Path | None, *, replace: bool = True, inputs: Iterable[Path | str | None] = ()) -> None:
    """Raise if `path` cannot be written or is one of `inputs`. Call it before the work starts, to fail early."""
    if path is None:
        return
    if path.exists():
        if not replace:
            raise RtsvError(f"{path} already exists; use --replace to overwrite it")
        if any(input_path and os.path.exists(input_path) and path.samefile(input_path) for input_path in inputs):
            raise RtsvError(f"{path} is an input, and would be overwritten")
    if not path.parent.is_dir():
        raise RtsvError(f"cannot write {path}: there is no directory {path.parent}")


# The options of each command that scores recordings against the store.
add_search_options = combine_options(
    store, model, false_accept_rate, add_audio_input_options, add_confirmation_options, as_json
)
