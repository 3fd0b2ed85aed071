"""A graph that connects nodes with correlated daily profiles, regardless of their volume.

Usage:
stcli train -m STMeta_v1 -d demo_metro -p custom_graphs:examples/my_graph.py:Rhythm -p graph:Distance-Rhythm
"""

import numpy as np
import pandas as pd

PARTNERS = 3


def Rhythm(series):
    """Return a (node, node) matrix in which a value above 0 is an edge. `series` ends before the test split."""
    readings = pd.DataFrame(series.values.sum(axis=2))
    usual_day = readings.groupby(series.clock.slots_of_day(readings.index)).mean()
    likeness = usual_day.corr().to_numpy(copy=True)
    np.fill_diagonal(likeness, np.nan)
    is_partner = pd.DataFrame(likeness).rank(axis=1, ascending=False) <= PARTNERS
    return is_partner | is_partner.T
