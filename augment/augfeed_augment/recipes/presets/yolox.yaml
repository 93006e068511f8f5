# YOLOX S to X, as they were trained on COCO for 300 epochs.
size: 640
train:
  batch_size: 8
  output: &output {rgb: false, white: 255}
  steps:
    - mosaic:
        until_epoch: -16
        fill: 114
        keep_cut_boxes: true
        then:
          - affine: {low: 0.1, high: 2, degrees: 10, shear: 2, translate: 0.1, fill: 114, centred: false}
          - mixup:
              needs_boxes: true
              partner:
                - letterbox: {name: partner_letterbox, fill: 114}
                - scale_jitter: {name: partner_scale, low: 0.5, high: 1.5, filter: LINEAR}
                - flip: {name: partner_flip}
                - fixed_crop: {name: partner_crop, fill: 0}
    - hsv_shift: {needs_boxes: true}
    - flip: {needs_boxes: true}
    - letterbox: {fill: 114}
    - sanitize: {}
    - multi_scale: {every: 10}
test:
  batch_size: 8
  output: *output
  steps:
    - letterbox: {fill: 114}
