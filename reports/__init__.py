"""Figures and the HTML report, from results alone."""
