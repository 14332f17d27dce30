"""Recent voice commands, so that a rejected one can be assigned to its speaker. Holds statistics, never audio."""

import contextlib
import functools
import itertools
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from rtsv.enrolment.checks import SessionStatistics, check_single_speaker
from rtsv.enrolment.learning import get_turn_statistics, learn, save_sessions
from rtsv.errors import RtsvError
from rtsv.result import Result
from rtsv.scoring.rule import MIN_SPEECH_SECONDS
from rtsv.server.settings import RequestError
from rtsv.server.tasks import Json
from rtsv.storage.store import MAX_UNDO_DEPTH, Store
from rtsv.storage.voiceprint import Voiceprint

MAX_COMMANDS = 50


@dataclass(eq=False)
class Assignment:
    name: str
    voiceprint_bytes: bytes  # the resulting voiceprint, which identifies the speaker after a rename
    is_new: bool


@dataclass
class Command:
    id: int
    time: float
    result: Result
    assignment: Assignment | None = None

    def as_json(self) -> Json:
        state = {"assigned": self.assignment and self.assignment.name, "assignable": self.result.speech is not None}
        return {"id": self.id, "time": self.time, **self.result.as_json(), **state}


def _serialize_voiceprint(voiceprint: Voiceprint) -> bytes:
    return voiceprint.to_bytes(with_model=False)


def _get_single_speaker_sessions(commands: Sequence[Command], *, force: bool) -> list[Voiceprint]:
    """Return one session per command. Unless `force` is set, raise if they contain more than one speaker."""
    sessions = get_turn_statistics([command.result for command in commands])
    if not force:
        check_single_speaker(
            [
                SessionStatistics(f"command {command.id}", session, session.arrays.get("pieces"))
                for command, session in zip(commands, sessions, strict=True)
            ]
        )
    return sessions


class CommandHistory:
    """The latest `MAX_COMMANDS` commands, in memory only."""

    def __init__(self, store: Store) -> None:
        # Ids start from the clock, so that those held by a page from before a restart match no new command.
        self._ids = itertools.count(int(1000 * time.time()))
        self._store, self._commands = store, OrderedDict[int, Command]()

    def add_result(self, result: Result) -> Command | None:
        """Add `result` as a command and return it, or return None if it has too little speech."""
        if result.speech_seconds < MIN_SPEECH_SECONDS:
            return None
        command = Command(next(self._ids), time.time(), result._replace(llrs=None))
        self._commands[command.id] = command
        if len(self._commands) > MAX_COMMANDS:
            self._commands.popitem(last=False)
        return command

    def _update_assignments(self) -> None:
        """Make each assignment name the speaker whose version history contains it, or drop it if there is none.

        Any process may rename or remove a speaker or undo an addition, so the store is the source of truth.
        """

        @functools.cache
        def load_versions(name: str) -> list[bytes]:
            if name not in self._store:
                return []
            return list(map(_serialize_voiceprint, (self._store[name], *self._store.iter_versions(name))))

        def find_speaker(assignment: Assignment) -> str | None:
            versions = load_versions(assignment.name)
            # A full history has discarded its oldest versions.
            if assignment.voiceprint_bytes in versions or len(versions) > MAX_UNDO_DEPTH:
                return assignment.name
            names = self._store.scan_voiceprints()[0]
            return next((name for name in names if assignment.voiceprint_bytes in load_versions(name)), None)

        if commands := [command for command in self._commands.copy().values() if command.assignment]:
            with self._store.hold_lock():
                for command in commands:
                    with contextlib.suppress(RtsvError):  # an unreadable voiceprint leaves the assignment unchanged
                        if command.assignment and (name := find_speaker(command.assignment)):
                            command.assignment.name = name
                        else:
                            command.assignment = None

    def list_recent(self) -> list[Json]:
        self._update_assignments()
        return [command.as_json() for command in reversed(self._commands.copy().values())]

    def _get_command(self, command_id: int) -> Command:
        if (command := self._commands.get(command_id)) is None:
            message = f"there is no command {command_id}; only the latest {MAX_COMMANDS} are kept"
            raise RequestError(message, 404, code="unknown_command")
        return command

    def assign_speaker(self, command_ids: Sequence[int], name: str, *, force: bool) -> None:
        """Add the commands to the voiceprint of `name`, or enrol `name` from them if it is new."""
        with self._store.hold_lock():
            self._update_assignments()
            commands = [self._get_command(command_id) for command_id in dict.fromkeys(command_ids)]
            is_new = name not in self._store
            if any(command.assignment for command in commands):
                raise RequestError("that command has been assigned already", 409, code="already_assigned")
            if is_new:
                voiceprint = save_sessions(self._store, name, _get_single_speaker_sessions(commands, force=force))[0]
            else:
                voiceprint = learn(self._store, name, [command.result for command in commands], force=force)
            assignment = Assignment(name, _serialize_voiceprint(voiceprint), is_new)
            for command in commands:
                command.assignment = assignment

    def undo_assignment(self, command_id: int) -> None:
        """Revert the assignment that includes `command_id`, unless the voiceprint has changed since."""
        with self._store.hold_lock():
            self._update_assignments()
            if (assignment := self._get_command(command_id).assignment) is None:
                raise RequestError("that command has not been assigned", 409, code="nothing_to_undo")
            if _serialize_voiceprint(self._store[assignment.name]) != assignment.voiceprint_bytes:
                message = f"{assignment.name!r} has changed since; undo the later changes first"
                raise RequestError(message, 409, code="voiceprint_changed")
            (self._store.__delitem__ if assignment.is_new else self._store.undo)(assignment.name)
            for command in self._commands.copy().values():
                command.assignment = None if command.assignment is assignment else command.assignment
