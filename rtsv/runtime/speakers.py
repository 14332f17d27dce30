"""The speakers to search, prepared once for any number of streams."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from rtsv.confirm.confirmation import Confirmation
from rtsv.confirm.large_model import LargeModel
from rtsv.errors import RtsvError
from rtsv.runtime.templates import build_templates
from rtsv.storage.store import Store
from rtsv.storage.voiceprint import Voiceprint

UNNAMED = ""


class SpeakerGroup:
    """The speakers who share a model and its calibration, and therefore one job."""

    def __init__(self, voiceprints: Mapping[str, Voiceprint]) -> None:
        self.model, self.names = next(iter(voiceprints.values())).model, tuple(voiceprints)
        self.templates, self._voiceprints = build_templates(self.model, voiceprints), tuple(voiceprints.values())
        self._confirmations: dict[LargeModel, Confirmation] = {}

    def get_confirmation(self, large_model: LargeModel | None) -> Confirmation | None:
        if large_model and large_model not in self._confirmations:
            self._confirmations[large_model] = Confirmation(large_model, self.model, self._voiceprints)
        return self._confirmations[large_model] if large_model else None


class Speakers(Mapping[str, Voiceprint]):
    """A fixed set of named voiceprints with their templates. Any number of streams and threads can share one.

    It does not reflect later changes to a store: create a new one.
    """

    def __init__(self, voiceprints: Mapping[str, Voiceprint], unreadable_count: int = 0) -> None:
        """`unreadable_count` counts further enrolled speakers, whose voiceprints are corrupt."""
        if isinstance(voiceprints, Store):
            voiceprints, unreadable_count = voiceprints.load_readable_voiceprints()
        if not isinstance(voiceprints, Mapping) or not all(isinstance(v, Voiceprint) for v in voiceprints.values()):
            raise RtsvError("expected a voiceprint, or a mapping from names to voiceprints")
        self._voiceprints, self.unreadable_count = dict(voiceprints), unreadable_count
        groups: dict[tuple[int, str, str], dict[str, Voiceprint]] = defaultdict(dict)
        for name, voiceprint in self._voiceprints.items():
            model = voiceprint.model
            groups[-model.recipe.sample_rate, model.id, model.calibration_id][name] = voiceprint
        # The first group segments the turns, so it has the highest sample rate, whatever the order of the names.
        self.groups = tuple(SpeakerGroup(groups[key]) for key in sorted(groups))
        self.confirmed = any(voiceprint.confirmed for voiceprint in self._voiceprints.values())

    def __getitem__(self, name: str) -> Voiceprint:
        return self._voiceprints[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._voiceprints)

    def __len__(self) -> int:
        return len(self._voiceprints)

    def __repr__(self) -> str:
        return f"<Speakers: {len(self)}>"

    def __reduce__(self) -> tuple[type[Speakers], tuple[Mapping[str, Voiceprint], int]]:
        return Speakers, (self._voiceprints, self.unreadable_count)


type Enrolled = Voiceprint | Mapping[str, Voiceprint]


def to_speakers(enrolled: Enrolled) -> Speakers:
    if isinstance(enrolled, Speakers):
        return enrolled
    return Speakers({UNNAMED: enrolled} if isinstance(enrolled, Voiceprint) else enrolled)
