"""The result of a verification."""

import enum
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from rtsv.storage.voiceprint import Voiceprint


class Verdict(enum.StrEnum):
    UNDECIDED = "undecided"
    ACCEPT = "accept"
    REJECT = "reject"


class Result(NamedTuple):
    """A verdict and its scores. It is truthy only if the verdict is an accept."""

    verdict: Verdict
    llr: float  # the calibrated log-likelihood ratio of target to impostor, in natural log units
    score: float  # the model's raw score
    name: str | None  # set only for an accepted speaker
    speech_seconds: float
    reason: str | None  # why the verdict is undecided
    start_seconds: float = 0.0  # the position of the scored speech in the stream
    end_seconds: float = 0.0
    snr_db: float = 0.0
    language: str | None = None  # of the world model in use, where a model has several
    utterances: tuple[Result, ...] = ()  # the turns that ended during this call, each scored separately
    llrs: Mapping[str, float] | None = None  # by speaker name, in a final result
    candidate: str | None = None  # the most likely enrolled speaker, accepted or not
    probability: float = 0.0  # the posterior of `candidate`, against the other speakers and an impostor
    speech: Voiceprint | None = None  # the statistics of a turn, for adaptation; never audio

    def __bool__(self) -> bool:
        return self.verdict is Verdict.ACCEPT

    def as_json(self) -> dict[str, Any]:
        """Return the JSON-serializable fields, which exclude `utterances` and `speech`."""
        fields = dict(zip(_SCALAR_FIELDS, self, strict=False))
        fields["candidate"], fields["probability"] = self.candidate, self.probability
        if self.llrs is not None:
            fields["llrs"] = dict(self.llrs)
        return fields


def round_floats(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fields` with floats rounded to 6 decimals for output, since they were computed in float32."""
    return {key: round(value, 6) if isinstance(value, float) else value for key, value in fields.items()}


_SCALAR_FIELDS: tuple[str, ...] = Result._fields[: Result._fields.index("utterances")]
