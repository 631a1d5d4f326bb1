"""The one look of the book's figures."""

import matplotlib as mpl
from cycler import cycler
from matplotlib import font_manager

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
WIDTH = 7.5  # inches: a figure as wide as the page's text
# For class names in Chinese, Japanese or Korean, which DejaVu lacks: the usual fonts of Linux, macOS and Windows.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic")


def use_style() -> None:
    installed = font_manager.get_font_names()  # naming a missing font would warn on every figure
    mpl.rcParams.update(
        {
            "axes.prop_cycle": cycler(color=COLOURS),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": 10,
            "figure.constrained_layout.use": True,
            "figure.figsize": (WIDTH, 3.2),
            "font.family": ["DejaVu Sans", *(font for font in _FALLBACK_FONTS if font in installed)],
            "font.size": 9,
            "legend.frameon": False,
            "savefig.dpi": 160,
            "savefig.facecolor": "white",  # opaque, so that the dark theme leaves it readable
        }
    )
