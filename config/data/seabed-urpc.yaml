# The four-class seabed data, with URPC2020; see public.yaml.
sources:
  - path: ${UNDERWATER_DETECT_DATA}/urpc
    weight: 0.72
    credit: URPC2020, Underwater Robot Professional Contest, Dalian. No licence is stated.
  - path: ${UNDERWATER_DETECT_DATA}/duo
    weight: 0.17
    credit: >-
      DUO, Liu et al., arXiv 2106.05681, from the URPC contests. Its authors state no licence;
      the copy used was offered under CC BY 4.0.
  - path: ${UNDERWATER_DETECT_DATA}/uodd
    weight: 0.11
    zoom: 0.72
    credit: >-
      UODD, Jiang et al., "Underwater Species Detection using Channel Sharpening Attention".
      No licence is stated.
