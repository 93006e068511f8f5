# FlowNet, as it was trained on FlyingChairs (512 x 384). Flow is served in pixels.
preset: dispnet
train:
  batch_size: 8
  pair:
    truth: FLOW
    first:
      crop_width: 448
      crop_height: 320
      rotate: {rand_type: uniform_bernoulli, mean: 0, spread: 0.4}
    change:
      translate: {rand_type: gaussian_bernoulli, mean: 0, spread: 0.03}
      rotate: {rand_type: gaussian_bernoulli, mean: 0, spread: 0.03}
      zoom: {rand_type: gaussian_bernoulli, exp: true, mean: 0, spread: 0.03}
      gamma: {spread: 0.02}
      brightness: {spread: 0.02}
      contrast: {spread: 0.02}
      color: {spread: 0.02}
test:
  batch_size: 8
  pair:
    truth: FLOW
