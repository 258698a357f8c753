"""Figures, drawn with no display. One figure serves PNG, SVG and the report."""

from xplain_cli.errors import require

require("matplotlib", "Drawing")
