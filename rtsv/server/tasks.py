"""Upload processing. It runs in worker processes, so that it cannot delay or crash the streams."""

import contextlib
import functools
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rtsv.audio.files import open_audio
from rtsv.audio.reader import RawFormat
from rtsv.audio.source import Block, Source
from rtsv.diarization import transcripts
from rtsv.diarization.blocks import load_neural_model
from rtsv.diarization.embeddings import compare_sources, embed_source
from rtsv.diarization.offline import diarize_source
from rtsv.diarization.segments import iter_segments
from rtsv.enrolment.learning import save_sessions
from rtsv.errors import RtsvError
from rtsv.parallel import initialize_pool_worker
from rtsv.runtime.exchange import read_export
from rtsv.runtime.job import Job, build_enrolment_job
from rtsv.runtime.speakers import Speakers
from rtsv.runtime.stream import verify_recording
from rtsv.server.cached_store import CachedStore
from rtsv.server.settings import MAX_UPLOAD_SECONDS, RequestError, ServerSettings
from rtsv.storage.model import Model
from rtsv.storage.store import Store
from rtsv.storage.voiceprint import Voiceprint

type Json = dict[str, Any]
get_cached_store = functools.cache(CachedStore)


class Upload(NamedTuple):
    name: str | None
    chunks: list[bytes]


class UploadTask(NamedTuple):
    store_directory: Path
    settings: ServerSettings
    query: Json
    uploads: Sequence[Upload]

    def open_source(self, upload: Upload) -> Source:
        query, sample_count = self.query, 0
        raw_format = RawFormat(query["rate"], query["channels"], query["format"]) if query["rate"] else None
        file = io.BytesIO(b"".join(upload.chunks))
        file.name = upload.name or ""  # headerless formats are detected by suffix
        source = open_audio(file, query["channel"], raw_format, name=upload.name)

        def check_duration(block: Block) -> None:
            nonlocal sample_count
            if (sample_count := sample_count + len(block.samples)) > MAX_UPLOAD_SECONDS * source.sample_rate:
                raise RequestError(f"an upload may hold at most {MAX_UPLOAD_SECONDS // 3600} hours of audio", 413)

        return source.observe_blocks(check_duration)

    @property
    def upload(self) -> Upload:
        if len(self.uploads) != 1:
            raise RtsvError(f"this takes one file, and {len(self.uploads)} came")
        return self.uploads[0]

    @property
    def false_accept_rate(self) -> float:
        return self.settings.resolve_false_accept_rate(self.query["false_accept_rate"])

    def get_jobs(self, names: Sequence[str]) -> list[Job]:
        options = {"false_accept_rate": self.false_accept_rate, "window": "all", "running": False}
        return get_cached_store(self.store_directory).get_jobs(names, confirm=self.settings.confirm, **options)

    def get_speakers(self) -> Speakers:
        return get_cached_store(self.store_directory).get_speakers(self.query["speaker"])

    def load_model(self) -> Model:
        return load_neural_model(get_cached_store(self.store_directory).resolve_model(self.settings.model))


def initialize_worker() -> None:
    initialize_pool_worker()
    with contextlib.suppress(AttributeError, OSError):
        os.nice(10)  # streams have priority


def prepare_enrolment(store: Store, settings: ServerSettings, query: Json) -> tuple[Job, Voiceprint | None]:
    """Return the enrolment job, and the existing voiceprint if `query` asks to add to one."""
    if not (query.get("add") or query.get("replace")):
        store.check_name_available(query["name"])
    existing = store[query["name"]] if query.get("add") else None
    return build_enrolment_job(
        existing.model if existing else store.resolve_model(settings.model), settings.confirm, existing
    ), existing


def save_enrolment(store: Store, query: Json, sessions: Sequence[Voiceprint]) -> Json:
    """Store `sessions` under the name in `query`, and return the speaker's summary with any warning."""
    voiceprint, warning = save_sessions(
        store, query["name"], sessions, add=query.get("add", False), replace=query.get("replace", False)
    )
    return {**voiceprint.build_summary(query["name"]), "warning": warning}


def score_upload(task: UploadTask) -> Json:
    """Verify the upload against the name in the query, or identify its speaker if there is no name."""
    jobs = task.get_jobs([task.query["name"]] if "name" in task.query else [])
    return verify_recording(jobs, task.open_source(task.upload)).as_json()


def segment_upload(task: UploadTask) -> Json:
    speakers, source = task.get_speakers(), task.open_source(task.upload)
    turns = iter_segments(speakers, source, task.false_accept_rate, task.settings.confirm)
    return {"segments": [turn.as_json() for turn in turns]}


def embed_uploads(task: UploadTask) -> Json:
    if not task.uploads:
        raise RtsvError("this takes one or more files, and none came")
    model = task.load_model()
    embeddings = [embed_source(model, task.open_source(upload)).tolist() for upload in task.uploads]
    return {"model_id": model.id, "embeddings": embeddings}


def compare_uploads(task: UploadTask) -> Json:
    if len(task.uploads) != 2:
        raise RtsvError(f"this takes a form with two files, and {len(task.uploads)} came")
    return compare_sources(task.load_model(), map(task.open_source, task.uploads), task.false_accept_rate).as_json()


def diarize_upload(task: UploadTask) -> Json:
    """Return the turns of the first upload. A second is its transcript, which is returned with the speakers."""
    if len(task.uploads) not in (1, 2):
        raise RtsvError(f"this takes a recording, and optionally a transcript; {len(task.uploads)} files came")
    cues = transcripts.parse_transcript(b"".join(task.uploads[1].chunks)) if task.uploads[1:] else None
    options = task.query["speaker_count"], task.false_accept_rate, task.settings.confirm
    turns, seconds = diarize_source(task.load_model(), task.open_source(task.uploads[0]), task.get_speakers(), *options)
    transcript = transcripts.add_speakers(cues, turns, seconds) if cues else None
    return {"turns": [turn.as_json() for turn in turns], "transcript": transcript}


def import_speaker(task: UploadTask) -> Json:
    store = get_cached_store(task.store_directory)
    name, voiceprint = read_export(b"".join(task.upload.chunks), task.query["name"], store)
    store.import_voiceprint(name, voiceprint, replace=task.query["replace"])
    return voiceprint.build_summary(name)
