# Distills a narrower reefnet on config/data/public.yaml. Its values are untested on a GPU.
extends: reefnet-large-gpu
name: reefnet
network:
  family: reefnet
  hidden_channels: [16, 32, 24, 64, 128, 128, 128, 128, 128, 192, 256, 192, 192, 128, 192, 192, 32, 64, 64]
teacher: runs/reefnet-large
seed: 1
budget: {amount: 12, unit: minutes}
batch: 96
optimiser: {lr: 0.004, backbone_lr_share: 0.75, weight_decay: 0.03, warm_up: 0.02}
augment: {crop: [448, 352], finish_crop: [448, 352], scale: [0.58, 1.45]}
echo: {batches: 2}
