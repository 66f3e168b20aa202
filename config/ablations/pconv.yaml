# The rows of the PConv-YOLOv8 paper's ablation. Each changes the full recipe back in part.
recipe: pconv-yolov8
rows:
  - &stock
    title: YOLOv8n
    network.pconv: false
    network.backbone_attention: none
    box_loss: ciou
  - {<<: *stock, title: with CBAM, network.backbone_attention: cbam}
  - {<<: *stock, title: with ECA, network.backbone_attention: eca}
  - {<<: *stock, title: with SE, network.backbone_attention: se}
  - {<<: *stock, title: with PConv, network.pconv: true}
  - {<<: *stock, title: with PConv and SE, network.pconv: true, network.backbone_attention: se}
  - {title: with PConv and P-SE, box_loss: ciou}
  - {title: PConv-YOLOv8}
