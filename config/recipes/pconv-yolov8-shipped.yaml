# How the shipped pconv-yolov8 is trained: the paper's network and loss, on a CPU's budget.
extends: pconv-yolov8
start: scratch
budget: {amount: 16000, unit: steps}
batch: 12
validations: 1
cache_gb: 4
optimiser: {kind: muon, lr: 0.003, weight_decay: 0.05, warm_up: 0.02}
augment:
  crop: [256, 256]
  finish_crop: [384, 320]
  finish: 0.12
  scale: [0.5, 1.2]
  mosaic: 0.3
  focus: 0.8
  water: 0.3
  flip_vertical: 0
