# SegFormer, as mmsegmentation trains it on ADE20K. The test phase is that of Hugging Face's processor.
size: 512
train:
  labels: semantic
  batch_size: 16
  output: &output {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  steps:
    - ratio_resize: {low: 0.5, high: 2, cap_factor: 4}
    - random_crop: {max_class_share: 0.75}
    - flip: {}
    - photometric: {}
    - fixed_crop: {name: padding, fill: [124, 116, 104]}  # the mean, which normalising takes to 0
test:
  labels: semantic
  batch_size: 8
  output: *output
  steps:
    - resize: {}
