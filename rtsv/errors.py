"""The exceptions that rtsv raises for errors that a user can correct, and helpers that format their messages."""

import contextlib
from collections.abc import Iterator
from typing import Any


class RtsvError(ValueError):
    """Invalid input or a failed run. The message is one line that names the cause.

    `code` is a stable identifier of the cause. `details` holds JSON values, for a client that writes its own message.
    """

    code = "invalid_input"

    def __init__(self, message: str, *, code: str | None = None, **details: Any) -> None:
        super().__init__(message)
        self.code, self.details = code or self.code, details


class EnrolmentError(RtsvError):
    """The audio was decoded correctly, but is not good enough for a reliable voiceprint."""


class MessageStyle:
    """Whether messages name command-line options or Python parameters. The command line sets this."""

    shell = False


def select_wording(*, shell: str, python: str) -> str:
    """Return the text for the interface in use: `shell` on the command line, and otherwise `python`."""
    return shell if MessageStyle.shell else python


def escape_unprintable(text: object) -> str:
    """Return `text` with non-printable characters escaped, so that it cannot control a terminal or forge a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


@contextlib.contextmanager
def prefix_errors(subject: object) -> Iterator[None]:
    """Prefix `subject`, a file or a line, to any `RtsvError` raised inside, and convert `OSError` to `RtsvError`."""
    try:
        yield
    except RtsvError as error:
        if subject is not None and not str(error).startswith(f"{subject}: "):
            error.args = (f"{subject}: {error}",)  # in place, which keeps its type and attributes
        raise
    except OSError as error:
        raise RtsvError(f"{subject or error.filename}: {error.strerror or error}") from error


@contextlib.contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` raised inside to an `RtsvError` that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise RtsvError(
            f'this needs {error.name}: install the {extra} extra, with `pip install ".[{extra}]"` in a checkout'
        ) from error
