# RF-DETR Small. `size` is the model's resolution.
size: 512
train:
  batch_size: 4
  output: &output {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  steps:
    - one_of:
        choices:
          - steps: []
          - steps:
              - short_side: {sides: [400, 500, 600]}
              - size_crop: {low: 384, high: 600, square: true}
    - resize: {}
    - flip: {}
    # The model shrinks each batch to a side that it draws itself, so it gets the largest of those, 672.
    - multi_scale: {low: 1.3125, high: 1.3125}
test:
  batch_size: 4
  output: *output
  steps:
    - resize: {}
