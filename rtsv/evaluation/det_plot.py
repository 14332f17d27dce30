"""DET curves on normal-deviate axes."""

from collections.abc import Mapping
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from rtsv.evaluation.figures import create_figure, save_figure
from rtsv.evaluation.metrics import DetCurve

_TICKS = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 40, 60, 80])
_compute_probit = np.vectorize(lambda rate: NormalDist().inv_cdf(min(max(rate, 1e-6), 1 - 1e-6)), otypes=[float])


def save_det_plot(curves: Mapping[str, DetCurve], path: Path) -> None:
    """Save a DET plot of the labelled `curves` to `path`.

    With more than ten curves, the second half repeats the colours of the first, with dashed lines.
    """
    figure = create_figure(6.5 + (3 if len(curves) > 6 else 0), 6.5)
    axes, ticks = figure.subplots(), _compute_probit(_TICKS / 100)
    colour_count = len(curves) if len(curves) <= 10 else -(-len(curves) // 2)
    for index, (label, curve) in enumerate(curves.items()):
        style: dict[str, Any] = {
            "color": f"C{index % colour_count}",
            "linestyle": "-" if index < colour_count else "--",
        }
        axes.plot(
            _compute_probit(curve.false_accept),
            _compute_probit(curve.miss),
            label=f" {label}: {curve.compute_eer():.1%}",
            lw=1.4,
            **style,
        )
        axes.plot(*_compute_probit([curve.compute_eer()] * 2), "o", color=style["color"], markersize=4)
    axes.plot(ticks, ticks, color="0.7", linewidth=0.6)
    labels, limits = [f"{tick:g}" for tick in _TICKS], (ticks[0], ticks[-1])
    axes.set(
        xticks=ticks, xticklabels=labels, yticks=ticks, yticklabels=labels, xlim=limits, ylim=limits, aspect="equal"
    )
    axes.set(xlabel="False accepts (%)", ylabel="Misses (%)")
    axes.grid(color="0.9")
    if len(curves) > 6:
        figure.legend(title="System: EER", loc="outside right center", fontsize="small")
    else:
        axes.legend(title="System: EER", loc="upper right", fontsize="small")
    save_figure(figure, path)
