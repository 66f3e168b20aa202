# Fine-tunes the shipped reefnet on your own data. This is the default recipe.
name: my-reefnet
network: {family: reefnet}
start: reefnet
budget: {amount: 30, unit: minutes}
batch: 16
optimiser: {kind: muon, lr: 0.002, backbone_lr_share: 0.4, freeze_stem: true}
augment:
  crop: [288, 288]
  scale: [0.5, 1.35]
  finish: 0.2
  finish_crop: [448, 352]
