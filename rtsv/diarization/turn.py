"""A labelled turn, and the rule that joins blocks into turns."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtsv.kernel.records import Floats

MAX_PAUSE_SECONDS = 0.9  # a speaker's turn continues over a shorter pause


class Turn(NamedTuple):
    """One speaker's speech, up to a long pause or a speaker change."""

    start_seconds: float
    end_seconds: float
    label: str  # the speaker's name, or else their number, such as "speaker 2"
    name: str | None = None  # set only for an enrolled speaker

    def as_json(self) -> dict[str, Any]:
        return self._asdict()


class TurnPart(NamedTuple):
    """A turn, or a part of one that is split at an outlier span."""

    start_seconds: float
    end_seconds: float
    row: int  # of the tracker's speakers
    outlier_sums: Floats | None  # the pooled statistics of the span, if it is an outlier

    def create_turn(self, label: str, name: str | None) -> Turn:
        return Turn(round(self.start_seconds, 3), round(self.end_seconds, 3), label, name)


def find_turn_bounds(
    labels: NDArray[np.int64], gap_seconds: NDArray[np.float64], max_pause_seconds: float = MAX_PAUSE_SECONDS
) -> list[tuple[int, int]]:
    """Return the start and stop index of each turn among blocks of speech. `gap_seconds` precedes each block."""
    starts = np.flatnonzero((np.diff(labels, prepend=-1) != 0) | (gap_seconds >= max_pause_seconds)).tolist()
    return list(zip(starts, [*starts[1:], len(labels)], strict=False))


def split_turn_parts(
    start_seconds: NDArray[np.float64],
    end_seconds: NDArray[np.float64],
    rows: NDArray[np.int64],
    outlier_ids: NDArray[np.int64],
    outlier_sums: Mapping[int, Floats],
) -> list[TurnPart]:
    """Return the parts that these blocks of speech form. `outlier_sums` maps each non-zero outlier id to its sums."""
    keys = outlier_ids * (rows.max(initial=0) + 1) + rows
    return [
        TurnPart(
            float(start_seconds[start]),
            float(end_seconds[stop - 1]),
            int(rows[start]),
            outlier_sums.get(outlier_ids[start]),
        )
        for start, stop in find_turn_bounds(keys, start_seconds - np.append(-np.inf, end_seconds)[:-1])
    ]


def join_turns(turns: Iterable[Turn]) -> list[Turn]:
    """Join consecutive `turns` that have one label and one name, and no long pause between them."""
    joined = list[Turn]()
    for turn in turns:
        last = joined[-1] if joined else None
        is_same_speaker = last and (last.label, last.name) == (turn.label, turn.name)
        if last and is_same_speaker and round(turn.start_seconds - last.end_seconds, 3) < MAX_PAUSE_SECONDS:
            joined[-1] = last._replace(end_seconds=turn.end_seconds)
        else:
            joined.append(turn)
    return joined
