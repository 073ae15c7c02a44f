"""PCL: Tang et al., "Proposal Cluster Learning for Weakly Supervised Object Detection" (TPAMI 2020)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from wsod.stages.heads.region import RegionHead

if TYPE_CHECKING:
    from wsod.stages.heads.region.streams import Streams


class Pcl(RegionHead):
    """Proposal Cluster Learning: a `region_head` that treats each cluster of proposals as a MIL bag."""

    method: Literal["oicr"] = "oicr"
    """The method whose streams PCL extends."""

    def build_streams(self, feature_dim: int, class_count: int) -> Streams:
        from wsod.stages.heads.region.pcl.clusters import ClusterStreams

        return ClusterStreams(self, feature_dim, class_count)
