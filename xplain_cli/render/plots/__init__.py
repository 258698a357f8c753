"""Figures, drawn with no display. One figure serves PNG, SVG and the report."""
