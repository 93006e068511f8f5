# RT-DETRv2 with ResNet-50, as it was trained on COCO for 72 epochs.
size: 640
train:
  batch_size: 16
  steps:
    - distort: {p: 0.5, until_epoch: -1}
    - zoom_out: {fill: 0, until_epoch: -1}
    - iou_crop: {p: 0.8, until_epoch: -1}
    - sanitize: {}
    - flip: {}
    - resize: {}
    - sanitize: {}
    - multi_scale: {repeat: 3, until_epoch: -1}
test:
  batch_size: 32
  steps:
    - resize: {}
