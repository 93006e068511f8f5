# BTS, as it was trained on KITTI.
preset: bts
size: [704, 352]
train:
  steps:
    - &border {fixed_crop: {name: border, size: [1216, 352], place: BOTTOM}}
    - rotate: {degrees: 1}
    - random_crop: {}
    - flip: {}
    - gamma: {p: 0.5, low: 0.9, high: 1.1, gain_low: 0.9, gain_high: 1.1, channel_gain: 0.1}
test:
  steps:
    - *border
