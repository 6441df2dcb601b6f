"""Only until gallery/regroup.py imports this from `tracks`."""

from owca_plugin.grouping.tracks import best_first as best_first
