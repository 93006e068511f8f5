"""The published sets whose files' paths say what their integers of depth are divided by."""

import os
import re

from augfeed_server.datasets.reader import Annotated, Listing

_KNOWN = (
    ("NYU", re.compile(r"/sync_depth_\d+\.png$"), 1000),
    ("KITTI", re.compile(r"/proj_depth/groundtruth/image_0\d/\d+\.png$|_sync_groundtruth_depth_\d+_"), 256),
    ("Virtual KITTI 2", re.compile(r"/frames/depth/Camera_\d/depth_\d+\.png$"), 100),
)


def with_known_scale(listing: Listing) -> Listing:
    files = [
        os.fspath(each.label_file) for each in listing.entries if isinstance(each, Annotated) and each.labels
    ]
    for title, pattern, scale in _KNOWN:
        if files and all(map(pattern.search, files)):
            listing.depth_scale, listing.details = scale, [title, *listing.details]
    return listing
