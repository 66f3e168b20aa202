# A short run on config/data/seabed-urpc.yaml, for `ablate enhancement`.
extends: reefnet
name: reefnet
network:
  hidden_channels: [16, 32, 24, 64, 128, 128, 128, 128, 128, 192, 256, 192, 192, 128, 192, 192, 32, 64, 64]
start: imagenet
classes: [holothurian, echinus, scallop, starfish]
moving: []
budget: {amount: 2400, unit: steps}
optimiser: {lr: 0.004, backbone_lr_share: 0.75, freeze_stem: false}
augment:
  crop: [224, 224]
  finish_crop: [320, 256]
  finish: 0.1
  scale: [0.75, 1.3]
  water: 0.3
  grey: 0.1
  focus: 0.85
echo: {images: 3}
validations: 0
cache_gb: 4
