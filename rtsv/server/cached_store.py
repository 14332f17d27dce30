"""A cache of the enrolled speakers. The store on disk remains the source of truth, whichever process changes it."""

import contextlib
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

from rtsv.runtime.job import Job, build_search_jobs
from rtsv.runtime.speakers import Speakers
from rtsv.storage import container
from rtsv.storage.store import Store
from rtsv.storage.voiceprint import Voiceprint

_MTIME_RESOLUTION_NS = 2 * 10**9  # the coarsest among file systems; a more recent mtime may hide a second change
_MAX_CACHED_JOBS = 4096


class CachedStore(Store):
    """A store that rereads a file only when it has changed, and caches the jobs built from its voiceprints."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._file_cache: dict[Path, tuple[object, tuple[str, Voiceprint]]] = {}
        self._job_cache: dict[Any, list[Job]] = {}
        self._lock, self._mtimes, self._are_mtimes_reliable = threading.Lock(), self._get_directory_mtimes(), False
        self.voiceprints, self.errors = dict[str, Voiceprint](), list[str]()

    def _get_directory_mtimes(self) -> list[int]:
        mtimes = [0, 0]
        for index, subdirectory in enumerate(("voiceprints", "models")):
            with contextlib.suppress(OSError):
                mtimes[index] = (self.folder / subdirectory).stat().st_mtime_ns
        return mtimes

    @override
    def read_voiceprint_file(self, path: Path) -> tuple[str, Voiceprint]:
        with contextlib.suppress(OSError):  # the uncached read below reports the error
            stamp, cached = (container.get_file_signature(path), self._mtimes[1]), self._file_cache.get(path)
            if cached is None or cached[0] != stamp:
                cached = self._file_cache[path] = stamp, super().read_voiceprint_file(path)
            return cached[1]
        return super().read_voiceprint_file(path)

    @property
    def is_stale(self) -> bool:
        return not self._are_mtimes_reliable or self._get_directory_mtimes() != self._mtimes

    def refresh(self) -> None:
        """Rescan the store if it is stale. `voiceprints` is replaced by a new object only if something changed."""
        with self._lock:
            if not self.is_stale:
                return
            self._are_mtimes_reliable, self._mtimes, start_ns = False, self._get_directory_mtimes(), time.time_ns()
            voiceprints, errors = self.scan_voiceprints()
            self._file_cache = {
                path: entry for path, entry in self._file_cache.copy().items() if entry[1][0] in voiceprints
            }
            if voiceprints != self.voiceprints or len(errors) != len(self.errors):
                self._job_cache, self.voiceprints, self.errors = {}, voiceprints, list(map(str, errors))
            self._are_mtimes_reliable = all(abs(start_ns - mtime) > _MTIME_RESOLUTION_NS for mtime in self._mtimes)

    def get_speakers(self, names: Sequence[str]) -> Speakers:
        """Return the speakers `names`, or all if it is empty."""
        self.refresh()
        return self._select_speakers(names)

    def _select_speakers(self, names: Sequence[str]) -> Speakers:
        return Speakers({name: self[name] for name in names}) if names else Speakers(self.voiceprints, len(self.errors))

    def get_jobs(self, names: Sequence[str], **options: Any) -> list[Job]:
        """Return the jobs for `names`, or for all speakers if it is empty. `options` go to `build_search_jobs`."""
        self.refresh()
        with self._lock:
            if (key := (*names, *options.items())) not in self._job_cache:
                speakers = self._select_speakers(names)
                self._job_cache = self._job_cache if len(self._job_cache) < _MAX_CACHED_JOBS else {}
                self._job_cache[key] = build_search_jobs(speakers, **options)
            return self._job_cache[key]
