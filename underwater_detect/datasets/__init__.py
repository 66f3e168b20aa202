"""Readers for labelled data sets: YOLO, COCO, CVAT, Pascal VOC and SUIM."""
