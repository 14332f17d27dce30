"""Parsing of the lines and cells of delimited text files that users write or export from spreadsheets."""

import csv
import itertools
import re
import unicodedata
from pathlib import Path

from rtsv.errors import RtsvError, escape_unprintable, prefix_errors

SEPARATORS = ("\t", ";", ",", "|", " ")
_MAX_FILE_BYTES = 256 * 2**20
MAX_PREAMBLE_LINES = 20
_FORMULA = re.compile(r"(?:^|(?<=[,;]))(?=\s*[=+@-])")
_COMMENT = re.compile(r'[\s"]*#(?!N/A\b|[A-Z/0]+[!?])')  # a spreadsheet's errors, such as #REF!, are cells
_UNCLOSED_CELL = re.compile(r'(?:[^"]*+"[^"]*+")*+(?:[^"]*[\t;,|])?"[^"]*')


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return (line number, line) pairs from `path`, omitting lines that are empty or hold only separators."""
    with prefix_errors(path):
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise RtsvError(f"a list may be at most {_MAX_FILE_BYTES >> 20} MiB")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise RtsvError("this is not UTF-8 text; save it as UTF-8") from error
        if "\0" in text:
            raise RtsvError("this holds NUL characters, so it is not plain text; save it as UTF-8")
    lines: list[tuple[int, str]] = []
    for line_number, line in enumerate(text.split("\n"), 1):
        if lines and '"' in lines[-1][1] and _UNCLOSED_CELL.fullmatch(lines[-1][1]):  # a quoted multi-line cell
            lines[-1] = lines[-1][0], f"{lines[-1][1]}\n{line}"
            if line_number - lines[-1][0] > MAX_PREAMBLE_LINES:
                raise RtsvError(f"{path}: line {lines[-1][0]}: a quotation mark is never closed")
        elif line.strip('\t;,|" \xa0\x1a'):
            lines.append((line_number, line))
    return lines


def may_be_comment(line: str) -> bool:
    """Return whether `line` starts with # and is not a spreadsheet error value."""
    return bool(_COMMENT.match(line))


def normalize_keyword(cell: str) -> str:
    """Return a label or a column name in lower-case NFKC form, without surrounding spaces and periods."""
    return unicodedata.normalize("NFKC", cell).strip(" .").lower()


def split_cells(line: str, separator: str) -> list[str]:
    """Return the stripped cells of `line`, without trailing empty ones."""
    if '"' in line:
        try:
            parts = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise RtsvError(f"a line cannot be read: {error}") from error
    else:
        parts = line.split(None if separator == " " else separator)
    parts = [part.strip() for part in parts]
    while parts and not parts[-1]:
        parts.pop()
    return parts


def resolve_file(name: str, *directories: Path) -> Path:
    """Return the file `name` in the first of `directories` that has it. Windows' backslashes are accepted."""
    for directory, spelling in itertools.product(directories, (name, name.replace("\\", "/"))):
        with prefix_errors(name[:200]):
            if (path := directory / spelling).is_file():
                return path
    raise RtsvError(f"there is no file {directories[0] / name}")


def escape_cell(cell: str) -> str:
    """Return `cell` with control characters and spreadsheet formulas escaped, so that it is displayed as text."""
    return _FORMULA.sub("'", escape_unprintable(cell))
