# PConv-YOLOv8 as its paper trains it. Put ultralytics' yolov8n.pt in the working directory, or set
# `start` to its path or to `scratch`.
name: pconv-yolov8
network: {family: yolov8n, pconv: true, backbone_attention: p-se}
box_loss: mpdiou
start: yolov8n.pt
classes: [dynamic]
enhance: {mode: none}
budget: {amount: 100, unit: epochs}
batch: 16
optimiser: {kind: adamw, lr: 0.002, weight_decay: 0.0005}
augment:
  crop: [640, 640]
  finish_crop: [640, 640]
  scale: [0.5, 1.5]
  mosaic: 1
  finish: 0.1
  flip_vertical: 0
  focus: 0
  water: 0
  grey: 0
  paste: 0
