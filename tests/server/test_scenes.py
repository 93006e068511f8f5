from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from augfeed_server.demo.scenes import SHAPES, write_detection, write_flow, write_stereo


def read(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def follow(image, u, v):
    """The image at each pixel's match, and where that lies inside it."""
    y, x = np.indices(u.shape, dtype=np.float32)
    inside = (x + u >= 0) & (x + u <= u.shape[1] - 1) & (y + v >= 0) & (y + v <= u.shape[0] - 1)
    return cv2.remap(image.astype(np.float32), x + u, y + v, cv2.INTER_LINEAR), inside


def files(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*.*")}


def test_boxes_are_tight_around_the_vivid_shapes(tmp_path):
    write_detection(tmp_path, 30)
    names, difficult, sizes = set(), [], set()
    for path in sorted((tmp_path / "Annotations").iterdir()):
        annotation = ElementTree.parse(path)
        image = read(tmp_path / "JPEGImages" / annotation.findtext("filename"))
        assert image.shape[:2] == tuple(int(annotation.findtext(f"size/{s}")) for s in ("height", "width"))
        sizes.add(image.shape)
        vivid = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)[..., 1] > 125
        outside = vivid.copy()
        objects = annotation.findall("object")
        assert 1 <= len(objects) <= 5
        for item in objects:
            x0, y0, x1, y1 = (int(item.findtext(f"bndbox/{c}")) for c in ("xmin", "ymin", "xmax", "ymax"))
            assert 0 <= x0 < x1 <= image.shape[1]
            assert 0 <= y0 < y1 <= image.shape[0]
            # JPEG keeps colour at half resolution: it spreads edges and dulls sharp tips.
            box = vivid[y0:y1, x0:x1]
            assert all(edge.any() for edge in (box[:5], box[-5:], box[:, :5], box[:, -5:]))
            outside[max(y0 - 2, 0) : y1 + 2, max(x0 - 2, 0) : x1 + 2] = False
            names.add(item.findtext("name"))
            difficult.append(int(item.findtext("difficult")))
        assert not outside.any()
    assert names == set(SHAPES)
    assert 0 < np.mean(difficult) < 0.25
    assert len(sizes) > 1


@pytest.mark.parametrize("size", [(540, 960), (135, 240)])
def test_each_views_disparity_leads_to_the_other_view(tmp_path, size):
    write_stereo(tmp_path, 1, size=size)
    images = {s: read(tmp_path / f"frames_cleanpass/TRAIN/A/0000/{s}/0006.png") for s in ("left", "right")}
    truth = {s: read(tmp_path / f"disparity/TRAIN/A/0000/{s}/0006.pfm") for s in ("left", "right")}
    for side, other, sign in (("left", "right", -1), ("right", "left", 1)):
        disparity = truth[side]
        assert disparity.shape == size
        assert disparity.min() > 0
        warped, inside = follow(images[other], sign * disparity, 0 * disparity)
        seen = inside & (abs(follow(truth[other], sign * disparity, 0 * disparity)[0] - disparity) < 0.01)
        assert seen.mean() > 0.8
        assert np.percentile(abs(warped - images[side])[seen], 99) <= 2


def test_flow_leads_to_the_second_frame(tmp_path):
    write_flow(tmp_path, 1)
    first, second = (read(tmp_path / f"data/00001_img{number}.ppm") for number in (1, 2))
    flow = cv2.readOpticalFlow(str(tmp_path / "data/00001_flow.flo"))
    assert flow.shape == (384, 512, 2)
    warped, inside = follow(second, flow[..., 0], flow[..., 1])
    # The rest is occluded.
    assert (abs(warped - first)[inside] <= 2).mean() > 0.85
    assert (abs(second.astype(int) - first) <= 2).mean() < 0.6


@pytest.mark.parametrize(
    ("write", "options"),
    [(write_detection, {}), (write_stereo, {"size": (48, 64)}), (write_flow, {"size": (48, 64)})],
)
def test_a_scene_depends_on_its_seed_and_number_only(tmp_path, write, options):
    write(tmp_path / "short", 2, **options)
    write(tmp_path / "long", 12, **options)
    write(tmp_path / "other", 2, seed=1, **options)
    short, long, other = (files(tmp_path / name) for name in ("short", "long", "other"))
    assert len(long) == 6 * len(short)
    assert short.items() <= long.items()
    assert all(other[name] != content for name, content in short.items())
