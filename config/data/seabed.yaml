# The public data behind the shipped agw-yolov8; see public.yaml.
sources:
  - path: ${UNDERWATER_DETECT_DATA}/duo
    weight: 0.7
    credit: >-
      DUO, Liu et al., arXiv 2106.05681, from the URPC contests. Its authors state no licence;
      the copy used was offered under CC BY 4.0.
  - path: ${UNDERWATER_DETECT_DATA}/uodd
    weight: 0.3
    credit: >-
      UODD, Jiang et al., "Underwater Species Detection using Channel Sharpening Attention".
      No licence is stated.
