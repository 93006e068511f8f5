# SSD at 300 x 300, as it was trained on Pascal VOC and COCO.
train:
  batch_size: 32
  detection:
    transform_param:
      mirror: true
      mean_value: [104, 117, 123]
      resize_param:
        resize_mode: WARP
        height: 300
        width: 300
        interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4]
      distort_param:
        brightness_prob: 0.5
        brightness_delta: 32
        contrast_prob: 0.5
        contrast_lower: 0.5
        contrast_upper: 1.5
        hue_prob: 0.5
        hue_delta: 18
        saturation_prob: 0.5
        saturation_lower: 0.5
        saturation_upper: 1.5
        random_order_prob: 0
      expand_param: {prob: 0.5, max_expand_ratio: 4}
      emit_constraint: {emit_type: CENTER}
    annotated_data_param:
      batch_sampler:
        # The whole image.
        - {sampler: {}, max_sample: 1, max_trials: 1}
        - sampler: &window {min_scale: 0.3, max_scale: 1, min_aspect_ratio: 0.5, max_aspect_ratio: 2}
          sample_constraint: {min_jaccard_overlap: 0.1}
          max_sample: 1
          max_trials: 50
        - {sampler: *window, sample_constraint: {min_jaccard_overlap: 0.3}, max_sample: 1, max_trials: 50}
        - {sampler: *window, sample_constraint: {min_jaccard_overlap: 0.5}, max_sample: 1, max_trials: 50}
        - {sampler: *window, sample_constraint: {min_jaccard_overlap: 0.7}, max_sample: 1, max_trials: 50}
        - {sampler: *window, sample_constraint: {min_jaccard_overlap: 0.9}, max_sample: 1, max_trials: 50}
        # Any window, if the image has a box.
        - {sampler: *window, sample_constraint: {max_jaccard_overlap: 1}, max_sample: 1, max_trials: 50}
test:
  batch_size: 8
  detection:
    transform_param:
      mean_value: [104, 117, 123]
      resize_param: {resize_mode: WARP, height: 300, width: 300, interp_mode: [LINEAR]}
