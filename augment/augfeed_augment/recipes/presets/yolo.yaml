# Ultralytics' YOLO, at its defaults. The steps with p: 0 are those that its other arguments switch on.
size: 640
train:
  batch_size: 16
  output: &output {clamp_keypoints: true}
  steps:
    - long_side: {}
    - short_side: {p: 0, filter: LINEAR}
    - mosaic: {until_epoch: -10, fill: 114, partners: recent, same_steps: true, reset_visibility: true}
    - mirror_paste: {p: 0, until_epoch: -10}
    - affine: {low: 0.5, high: 1.5, degrees: 0, shear: 0, perspective: 0, translate: 0.1, fill: 114}
    - refit: {}
    - sanitize: {min_side: 2, min_visibility: 0.1, min_refit_visibility: 0.01, max_aspect_ratio: 100}
    - copy_paste: {p: 0, until_epoch: -10, same_steps: true}
    - mixup: {p: 0, until_epoch: -10, same_steps: true, low: 0, high: 1, beta: 32, partner_needs_boxes: false}
    - cutmix: {p: 0, until_epoch: -10, same_steps: true, min_refit_visibility: 0.01}
    - hsv_gain: {hue: 0.015, saturation: 0.7, value: 0.4}
    - vertical_flip: {p: 0}
    - flip: {}
    - swap_channels: {p: 0}
test:
  batch_size: 32
  output: *output
  steps:
    - long_side: {}
    - letterbox: {fill: 114, centred: true}
