"""Call the batched steps of Edge Boxes on one map."""

from wsod.kernels.backend import CPU
from wsod.kernels.groups import MARGIN, find_edge_groups


def find_groups(edges, orientation, edge_min=0.1):
    """Return the groups of one map, with (H, W) labels."""
    _, groups = find_edge_groups(CPU, edges[None], orientation[None], edge_min)
    return groups._replace(labels=groups.labels[0, MARGIN:-MARGIN, MARGIN:-MARGIN])
