# DispNet, as it was trained on FlyingThings3D (960 x 540).
train:
  batch_size: 4
  pair:
    truth: DISPARITY
    truth_scale: 1
    first:
      crop_width: 768
      crop_height: 384
      max_multiplier: 1
      mean: &mean [0.411, 0.432, 0.450]
      mean_per_pixel: false
      chromatic_eigvec: [0.51, 0.56, 0.65, 0.79, 0.01, -0.62, 0.35, -0.83, 0.44]
      translate: {rand_type: uniform_bernoulli, mean: 0, spread: 0.4}
      zoom: {rand_type: uniform_bernoulli, exp: true, mean: 0.2, spread: 0.4}
      squeeze: {rand_type: uniform_bernoulli, exp: true, mean: 0, spread: 0.3}
      lmult_pow: {rand_type: uniform_bernoulli, exp: true, mean: -0.2, spread: 0.4}
      lmult_mult: {rand_type: uniform_bernoulli, exp: true, mean: 0, spread: 0.4}
      lmult_add: {rand_type: uniform_bernoulli, mean: 0, spread: 0.03}
      sat_pow: {rand_type: uniform_bernoulli, exp: true, mean: 0, spread: 0.4}
      sat_mult: {rand_type: uniform_bernoulli, exp: true, mean: -0.3, spread: 0.5}
      sat_add: {rand_type: uniform_bernoulli, mean: 0, spread: 0.03}
      col_pow: {rand_type: gaussian_bernoulli, exp: true, mean: 0, spread: 0.4}
      col_mult: {rand_type: gaussian_bernoulli, exp: true, mean: 0, spread: 0.2}
      col_add: {rand_type: gaussian_bernoulli, mean: 0, spread: 0.02}
      ladd_pow: {rand_type: gaussian_bernoulli, exp: true, mean: 0, spread: 0.4}
      ladd_mult: {rand_type: gaussian_bernoulli, exp: true, mean: 0, spread: 0.4}
      ladd_add: {rand_type: gaussian_bernoulli, mean: 0, spread: 0.04}
      col_rotate: {rand_type: uniform_bernoulli, mean: 0, spread: 1}
      noise: {rand_type: uniform_bernoulli, mean: 0.03, spread: 0.03}
    change:
      gamma: {rand_type: gaussian_bernoulli, exp: true, mean: 0, spread: 0.01}
      brightness: {rand_type: gaussian_bernoulli, mean: 0, spread: 0.01}
      contrast: {rand_type: gaussian_bernoulli, exp: true, mean: 0, spread: 0.01}
      color: {rand_type: gaussian_bernoulli, exp: true, mean: 0, spread: 0.01}
    change_schedule: {half_life: 50000, initial_coeff: 0.5, final_coeff: 1}
test:
  batch_size: 1
  pair:
    truth: DISPARITY
    truth_scale: 1
    first: {max_multiplier: 1, mean: *mean, mean_per_pixel: false}
    pad_to_multiple: 64
