# The stock YOLOv8n that agw-yolov8 is compared with: the same data, seed and steps.
extends: agw-yolov8-shipped
name: yolov8n-seabed
network: {stage_attention: none, gsconv: false, neck_attention: none}
box_loss: ciou
enhance: {mode: none}
