# The rows of the AGW-YOLOv8 paper's ablation. Each changes the full recipe back in part.
recipe: agw-yolov8
rows:
  - &stock
    title: YOLOv8n
    network.gsconv: false
    network.stage_attention: none
    network.neck_attention: none
    box_loss: ciou
    enhance.mode: none
  - {<<: *stock, title: with GSConv, network.gsconv: true}
  - {<<: *stock, title: with CBAM, network.stage_attention: cbam}
  - {<<: *stock, title: with SE-C2f, network.neck_attention: se}
  - {<<: *stock, title: with WIoU v3, box_loss: wiou-v3}
  - {<<: *stock, title: with LCAHE-WT, enhance.mode: auto}
  - {title: AGW-YOLOv8}
