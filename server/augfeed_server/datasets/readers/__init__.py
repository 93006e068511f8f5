"""One module for each format, beside the few that they share."""

from . import kitti, sceneflow, voc

BUILT_IN = (voc.READER, sceneflow.READER, kitti.READER)
