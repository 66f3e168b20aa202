# The stock YOLOv8n that pconv-yolov8 is compared with: the same data, seed and steps.
extends: pconv-yolov8-shipped
name: yolov8n-movers
network: {pconv: false, backbone_attention: none}
box_loss: ciou
