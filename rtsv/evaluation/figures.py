"""Matplotlib figures that need no display."""

from pathlib import Path

from rtsv.errors import RtsvError, prefix_errors, require_extra

with require_extra("plot"):
    import matplotlib as mpl
    from matplotlib.figure import Figure

_FORMATS = (".png", ".svg", ".pdf", ".jpg")
mpl.rcParams["text.parse_math"] = False  # dollar signs in a label are literal text


def create_figure(width: float, height: float) -> Figure:
    """Return an empty figure of `width` by `height` inches."""
    return Figure((width, height), dpi=110, layout="constrained")


def check_format(path: Path) -> None:
    """Raise `RtsvError` unless the suffix of `path` is a supported image format."""
    if path.suffix.lower() not in _FORMATS:
        raise RtsvError(f"{path}: a plot's name must end in {', '.join(_FORMATS)}")


def save_figure(figure: Figure, path: Path) -> None:
    with prefix_errors(path):
        figure.savefig(path)
