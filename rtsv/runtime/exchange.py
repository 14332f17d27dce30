"""Exporting and importing voiceprints, with the check that they can be scored."""

from rtsv.enrolment.sessions import get_varied_seconds, pad_backgrounds
from rtsv.errors import RtsvError
from rtsv.runtime.templates import get_template
from rtsv.storage.compact import encode_compact, read_compact
from rtsv.storage.store import Store
from rtsv.storage.voiceprint import Voiceprint, read_voiceprint


def export_compact(voiceprint: Voiceprint) -> bytes:
    if voiceprint.confirmed:
        raise RtsvError("a confirmed voiceprint needs the large model, which a device does not run")
    get_template(voiceprint)  # validates its arrays
    return encode_compact(voiceprint, {"varied_seconds": get_varied_seconds(voiceprint), **pad_backgrounds(voiceprint)})


def read_export(data: bytes, name: str | None, store: Store) -> tuple[str, Voiceprint]:
    """Return `name`, or else the saved name, and the full or compact voiceprint in `data`."""
    compact = read_compact(data, store)
    saved_name, voiceprint = (None, compact) if compact else read_voiceprint(data)
    get_template(voiceprint)  # validates its arrays
    if not (name := name or saved_name):
        raise RtsvError("this voiceprint has no name; give it one")
    return name, voiceprint
