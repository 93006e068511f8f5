preset: yolox
size: 64
train:
  steps:
    mosaic: {until_epoch: 90}
