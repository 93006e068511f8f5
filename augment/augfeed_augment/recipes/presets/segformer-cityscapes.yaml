# SegFormer, as mmsegmentation trains and tests it on Cityscapes.
preset: segformer
size: 1024
train:
  batch_size: 8
  steps:
    ratio_resize: {cap_factor: 2}
test:
  batch_size: 1
  steps:
    - ratio_resize: {low: 1, high: 1, cap_factor: 2}
