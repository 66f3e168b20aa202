# The training budget of the shipped reefnet as one run, on config/data/public.yaml.
extends: reefnet
name: reefnet
start: imagenet
classes: [holothurian, echinus, scallop, starfish, fish, jellyfish, diver, robot]
moving: [fish, jellyfish, diver, robot]
budget: {amount: 67000, unit: steps}
optimiser: {lr: 0.003, backbone_lr_share: 0.65, freeze_batch_norms: 0.12}
augment: {scale: [0.6, 1.3], water: 0.5, video: 0.12, finish: 0.12}
echo: {images: 3}
validations: 5
cache_gb: 8
