# The public data behind the shipped pconv-yolov8; see public.yaml.
sources:
  - path: ${UNDERWATER_DETECT_DATA}/aquarium
    weight: 0.6
    credit: Aquarium, Roboflow. CC BY 4.0.
  - path: ${UNDERWATER_DETECT_DATA}/suim
    weight: 0.4
    credit: SUIM, Islam et al., University of Minnesota, IROS 2020. MIT licence.
