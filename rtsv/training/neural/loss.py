"""The training loss: additive angular margin (AAM) softmax, terms on pairs, distillation, and speech detection."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rtsv.training.neural.dataset import NOT_SPEECH, Batch
from rtsv.training.neural.network import NetworkOutput

_LOGIT_SCALE, _CONTRASTIVE_SCALE = 30.0, 15.0
_CENTROID_DECAY = 0.85  # on each step that has the class
_WARM_UP = 0.25  # the progress at which the margin and the pair terms reach their full weight


class LossOptions(NamedTuple):
    margin: float
    consistency_weight: float
    channel_weight: float
    contrastive_weight: float
    distillation_weight: float

    @property
    def needs_pairs(self) -> bool:
        return bool(self.consistency_weight or self.channel_weight or self.contrastive_weight)


def compute_pair_terms(embeddings: Tensor, is_speech: Tensor) -> tuple[Tensor, Tensor]:
    """Return, for a paired batch, how far a change of channel moves an embedding, and how alike it moves two speakers'.

    The second term is zero on average unless the embeddings encode the channel.
    """
    shifts = (embeddings[0::2] - embeddings[1::2]) * (is_speech[0::2] & is_speech[1::2])[:, None]
    return shifts.square().sum(1).mean() / 2, (shifts[0::2] * shifts[1::2]).sum(1).mean() / 2


def compute_contrastive_term(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy of finding each row's partner in a paired batch, among all other speakers' rows."""
    rows = torch.arange(len(labels), device=labels.device)
    partners = rows ^ 1
    is_excluded = (labels[:, None] == labels) & (rows != partners[:, None])
    logits = (_CONTRASTIVE_SCALE * embeddings @ embeddings.T).masked_fill(is_excluded, -torch.inf)
    is_pair = (labels == labels[partners]) & (labels != NOT_SPEECH)
    return (functional.cross_entropy(logits, partners, reduction="none") * is_pair).mean()


class SpeakerLoss(nn.Module):  # type: ignore[misc]
    """A class's vector is the running mean of its embeddings, as in online instance matching (Xiao et al., 2017).

    Most classes appear too seldom to learn one by gradients. The softmax is over a sample of the classes, so that a
    step's cost does not grow with their count.
    """

    def __init__(self, class_count: int, embedding_size: int, options: LossOptions) -> None:
        super().__init__()
        self._options, self.centroids = options, nn.Buffer(torch.zeros(class_count, embedding_size))

    def _update_centroids(self, labels: Tensor, embeddings: Tensor) -> None:
        self.centroids[labels] *= _CENTROID_DECAY
        self.centroids.index_add_(0, labels, embeddings.detach())

    def forward(self, output: NetworkOutput, batch: Batch, progress: float) -> Tensor:
        options, warm_up, is_speech = self._options, min(progress / _WARM_UP, 1), batch.labels != NOT_SPEECH
        embeddings, labels = functional.normalize(output.embeddings), batch.labels.clamp(min=0)
        targets, negatives = (functional.normalize(self.centroids[each]) for each in (labels, batch.negatives))
        if batch.is_last_use:  # any sooner, a later crop would be matched with its own words and channel
            self._update_centroids(labels, embeddings * is_speech[:, None])
        angles = torch.acos((embeddings * targets).sum(1, keepdim=True).clamp(-0.999, 0.999))
        cosines = (embeddings @ negatives.T).masked_fill(labels[:, None] == batch.negatives, -1)
        logits = _LOGIT_SCALE * torch.cat([torch.cos(angles + options.margin * warm_up), cosines], 1)
        has_target = is_speech & targets.any(1)
        loss = (functional.cross_entropy(logits, torch.zeros_like(labels), reduction="none") * has_target).mean()
        loss = loss + functional.binary_cross_entropy_with_logits(output.speech_logits, is_speech.float())
        if batch.targets is not None:
            distances = 1 - functional.cosine_similarity(embeddings, batch.targets)
            loss = loss + options.distillation_weight * (distances * is_speech).mean()
        if options.needs_pairs:
            distance, correlation = compute_pair_terms(embeddings, is_speech)
            loss = loss + warm_up * (options.consistency_weight * distance + options.channel_weight * correlation)
            loss = loss + options.contrastive_weight * compute_contrastive_term(embeddings, batch.labels)
        return loss
