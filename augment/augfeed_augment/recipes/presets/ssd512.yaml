# SSD at 512 x 512.
preset: ssd300
train:
  detection:
    transform_param:
      resize_param: {height: 512, width: 512}
test:
  detection:
    transform_param:
      resize_param: {height: 512, width: 512}
