"""The interface of a model family. No code outside a family branches on which one a model belongs to."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from rtsv.kernel.records import Arrays, Fields, Record
from rtsv.models.config import ModelConfig

if TYPE_CHECKING:
    from rtsv.kernel.stage import Stage

# From statistics, keyed by their evidence fields, to the evidence of a stream that has ended with them.
type EvidenceFunction = Callable[[Mapping[str, Any]], Record]
# From a voiceprint's arrays to the values of its template's fields.
type TemplateFunction = Callable[[Arrays, EvidenceFunction], Arrays]


class TemplateStages(NamedTuple):
    """The stages that turn an enrolment into a template. They are kernels, so they also run as firmware."""

    summary_fields: Fields  # a voiceprint's arrays, as one record
    summary_stage: Stage  # writes that record from the evidence
    template_stage: Stage  # writes the first template from that record


class TurnOperations(NamedTuple):
    """The operations of a family that keeps each turn's statistics, and compares turns by their embeddings."""

    # From the evidence, a voiceprint's arrays for the turn that has just ended.
    extract_last_turn: Callable[[Record], Arrays]
    # Sets an executor's state as if it had processed a voiceprint's speech.
    restore_state: Callable[[Record, Arrays], None]
    # Adds an unlabelled turn to a voiceprint's arrays, limiting all such turns to a given share of its weight.
    add_unlabelled_turn: Callable[[Any, Arrays, Arrays, float], Arrays]
    get_embedding_size: Callable[[Any], int]  # from the configuration


class Family[Config: ModelConfig](Protocol):
    """What a family's module provides. `trained` holds the model's arrays."""

    TRAINER: str | None  # the module whose `fit_model` trains it
    TURN_OPERATIONS: TurnOperations | None
    REPEATED_TEXT_PENALTY: float  # in LLR units: what an impostor gains by repeating the enrolment's text

    def build_feature_stages(self, config: Config, trained: Arrays, *, enrolling: bool) -> list[Stage]:
        """Return the stages from frames with VAD marks to the features and the turn marks."""

    def build_enrolment_stages(self, config: Config, trained: Arrays) -> list[Stage]:
        """Return the stages that accumulate an enrolment's statistics."""

    def build_scoring_stages(self, config: Config, trained: Arrays) -> list[Stage]:
        """Return the stages that accumulate evidence and write each trial's `score`."""

    def extract_statistics(self, config: Config, state: Record) -> Arrays:
        """Return a voiceprint's arrays for one session, given the state of a finished enrolment."""

    def merge_sessions(self, config: Config, sessions: Sequence[tuple[Arrays, float]]) -> Arrays:
        """Return a voiceprint's arrays for `sessions`, each given as its arrays and its seconds of speech."""

    def get_template_fields(self, config: Config) -> Fields:
        """Return the fields that the scoring stages read of a speaker."""

    def build_template_extractor(self, config: Config, trained: Arrays) -> TemplateStages | TemplateFunction:
        """Return the stages, or else the function, that compute those fields from a voiceprint's arrays."""


def get_family[Config: ModelConfig](config: Config) -> Family[Config]:
    """Return the family of `config`. It is imported on first use, because its kernels import Numba."""
    return cast(Family[Config], importlib.import_module(config.FAMILY_MODULES[config.speaker_model]))
