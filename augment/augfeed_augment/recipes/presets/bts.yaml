# BTS, as it was trained on NYU Depth v2. It never rescales.
size: [544, 416]
train:
  labels: depth
  batch_size: 4
  output: &output {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  steps:
    - trim: {left: 0.067, top: 0.094, right: 0.05, bottom: 0.017}  # of 640 x 480: 43, 45, 32 and 8 pixels
    - rotate: {degrees: 2.5}
    - random_crop: {}
    - flip: {}
    - gamma: {p: 0.5, low: 0.9, high: 1.1, gain_low: 0.75, gain_high: 1.25, channel_gain: 0.1}
test:
  labels: depth
  batch_size: 1
  output: *output
  steps:
    - trim: {}
