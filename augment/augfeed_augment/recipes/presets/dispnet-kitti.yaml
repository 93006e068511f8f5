# DispNet with a crop that fits KITTI's frames (about 1242 x 375).
preset: dispnet
train:
  pair:
    first: {crop_width: 960, crop_height: 256}
