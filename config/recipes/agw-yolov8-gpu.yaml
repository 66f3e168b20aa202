# agw-yolov8 on config/data/seabed-urpc.yaml. Its values are untested on a GPU.
extends: agw-yolov8
start: scratch
budget: {amount: 6000, unit: steps}
batch: 96
optimiser: {kind: muon, lr: 0.005, weight_decay: 0.05, warm_up: 0.02}
augment:
  crop: [416, 320]
  finish_crop: [416, 320]
  finish: 0.12
  scale: [0.7, 1.4]
  mosaic: 0.6
  focus: 0.55
  water: 0.3
  video: 0.05
  flip_vertical: 0.15
echo: {images: 4, batches: 2}
validations: 1
cache_gb: 12
