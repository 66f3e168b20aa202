# pconv-yolov8 on config/data/movers.yaml. Its values are untested on a GPU.
extends: pconv-yolov8
start: scratch
budget: {amount: 3000, unit: steps}
batch: 64
optimiser: {kind: muon, lr: 0.005, weight_decay: 0.05, warm_up: 0.03}
augment:
  crop: [384, 384]
  finish_crop: [384, 384]
  finish: 0.12
  scale: [0.5, 1.35]
  mosaic: 0.6
  focus: 0.55
  water: 0.5
  video: 0.1
  grey: 0.1
  paste: 0.2
echo: {images: 4, batches: 2}
validations: 1
cache_gb: 4
