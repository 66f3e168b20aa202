# AGW-YOLOv8 as its paper trains it. The paper names no starting weights.
name: agw-yolov8
network: {family: yolov8n, stage_attention: cbam, gsconv: true, neck_attention: se}
box_loss: wiou-v3
classes: [holothurian, echinus, scallop, starfish]
budget: {amount: 200, unit: epochs}
batch: 4
optimiser: {kind: sgd, lr: 0.01, momentum: 0.9, weight_decay: 0.0005}
augment:
  crop: [640, 640]
  finish_crop: [640, 640]
  scale: [0.5, 1.5]
  mosaic: 1
  finish: 0.05
  flip_vertical: 0.5
  focus: 0
  water: 0
  grey: 0
  paste: 0
