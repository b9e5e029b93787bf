"""`crayfish report`: from work directories to a paper's tables and figures.

`runs` finds the runs, and `groups` sorts them into variants that may be compared. `scores` and `costs` measure them and
`summary` makes plain values of that. `tables` and `plots` show those, and `markup` and `latex` spell the tables.
"""

from crayfish_mm.experiments.report.write import report

__all__ = ["report"]
