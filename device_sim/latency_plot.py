"""Plot of each run's latency distribution, as a complementary CDF."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsv.evaluation.figures import create_figure, save_figure

type LatencyRuns = Mapping[tuple[str, str], Mapping[str, NDArray[Any]]]


def plot_latencies(runs: LatencyRuns, path: Path) -> None:
    """Save the plot to `path`. `runs` maps (model, transport) to the latencies of the bus and of the baseline."""
    models, transports = (list(dict.fromkeys(names)) for names in zip(*runs, strict=True))
    figure = create_figure(1 + 4 * len(transports), 4.2)
    axes_by_transport = dict(
        zip(transports, figure.subplots(1, len(transports), sharex=True, sharey=True, squeeze=False)[0], strict=True)
    )
    for (model, transport), chains in runs.items():
        for chain, latencies in chains.items():
            tail_probabilities = 1 - np.arange(len(latencies)) / len(latencies)
            label, line_style = (f"{model}, bare ZeroMQ", ":") if chain == "bare" else (model, "-")
            axes_by_transport[transport].loglog(
                1000 * np.sort(latencies), tail_probabilities, line_style, color=f"C{models.index(model)}", label=label
            )
    for transport, axes in axes_by_transport.items():
        axes.axvline(15, color="0.5", linewidth=0.8)
        axes.set(title=transport, xlabel="Capture to result (ms); the line is one hop")
        for axis in (axes.xaxis, axes.yaxis):  # the default labels are TeX, which `create_figure` disables
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        axes.grid(color="0.9")
    axes_by_transport[transports[0]].set(ylabel="Share of hops that took longer")
    axes_by_transport[transports[0]].legend(fontsize="small")
    save_figure(figure, path)
