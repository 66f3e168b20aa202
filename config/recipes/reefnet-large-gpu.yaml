# The teacher for reefnet-gpu, on config/data/public.yaml. Its values are untested on a GPU.
name: reefnet-large
network: {family: reefnet-large}
start: imagenet
classes: [holothurian, echinus, scallop, starfish, fish, jellyfish, diver, robot]
moving: [fish, jellyfish, diver, robot]
budget: {amount: 9, unit: minutes}
batch: 48
optimiser: {kind: muon, lr: 0.0025, backbone_lr_share: 0.024, warm_up: 0.04}
augment:
  crop: [512, 384]
  finish_crop: [512, 384]
  finish: 0.12
  scale: [0.6, 1.5]
  mosaic: 0.3
  focus: 0.55
  water: 0.5
  video: 0.12
  grey: 0.1
echo: {images: 4}
compile: true
validations: 1
cache_gb: 16
