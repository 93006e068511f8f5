"""Plug-in steps that use all that a box has. test_served_fields.py says what the values are."""

import numpy as np

from augfeed_augment.plugins import pixel_step, plan_step

FIRST_ID = 2**62 + 1


def _check(each):
    """An object's first keypoint lies in its box, and the second left of that, also after a flip."""
    assert (each.fields["track_id"] == FIRST_ID + 10 * each.box_source + each.box_index).all()
    assert not each.difficult.any()
    centres, left = each.keypoints[:, 0], each.keypoints[:, 1]
    shows = (centres[:, 2] > 0) & (left[:, 2] > 0)
    assert (centres[shows, :2] >= each.boxes[shows, :2] - 0.01).all()
    assert (centres[shows, :2] <= each.boxes[shows, 2:] + 0.01).all()
    assert (left[shows, 0] < centres[shows, 0]).all()
    assert (each.keypoints[each.keypoints[..., 2] == 0] == 0).all()
    return shows


@plan_step
def drop_first(picture, rng):
    _check(picture)
    picture.flip().crop(5, 0, picture.width - 5, picture.height).resize(50, 40)
    return picture.keep(_check(picture) & (picture.fields["track_id"] % 10 != FIRST_ID % 10))


@pixel_step
def double_weights(sample, rng):
    _check(sample)
    sample.keep(np.arange(len(sample.boxes))[::-1])
    sample.fields["weight"] *= 2
    return sample


@pixel_step
def add_box(sample, rng, as_floats=0):
    """It knows nothing of box_index."""
    for name, value in [("boxes", [1, 1, 9, 9]), ("labels", 1), ("difficult", False), ("box_source", 0)]:
        setattr(sample, name, np.concatenate([getattr(sample, name), [value]]))
    sample.fields = {name: np.append(own, 5.0 if as_floats else 5) for name, own in sample.fields.items()}
    return sample


@plan_step
def keep_steep(picture, rng):
    """Keeps the oriented boxes whose highest corner is right of their centre, once it has flipped them."""
    corners = picture.flip().resize(picture.width // 2, picture.height // 2).box_labels["oriented_boxes"]
    assert np.allclose(np.hstack([corners.min(axis=1), corners.max(axis=1)]), picture.boxes, atol=0.01)
    highest = corners[np.arange(len(corners)), corners[..., 1].argmin(axis=1)]
    return picture.keep(highest[:, 0] > corners[..., 0].mean(axis=1))


@pixel_step
def paint_classes(sample, rng):
    assert not len(sample.boxes)
    sample.image[...] = sample.pixel_labels["semantic"][..., None]
    sample.pixel_labels["semantic"] += 1
    return sample
