"""LCAHE-WT underwater image enhancement."""

from underwater_detect.enhance.lcahe_wt import Enhancement, enhance

__all__ = ["Enhancement", "enhance"]
