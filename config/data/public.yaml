# The public data behind the shipped reefnet. Put the six data sets in one
# directory, and name it in UNDERWATER_DETECT_DATA. A class that a source neither labels nor lists
# as absent is unknown there, and costs no loss.
sources:
  - path: ${UNDERWATER_DETECT_DATA}/urpc
    weight: 0.39
    mosaic: 0.65  # four small windows show more of the rare animals than one large window
    absent: [fish, jellyfish, diver, robot]
    credit: URPC2020, Underwater Robot Professional Contest, Dalian. No licence is stated.
  - path: ${UNDERWATER_DETECT_DATA}/duo
    weight: 0.1
    mosaic: 0.65
    absent: [fish, jellyfish, diver, robot]
    credit: >-
      DUO, Liu et al., arXiv 2106.05681, from the URPC contests. Its authors state no licence;
      the copy used was offered under CC BY 4.0.
  - path: ${UNDERWATER_DETECT_DATA}/uodd  # starfish occur, but have no boxes
    weight: 0.07
    mosaic: 0.65
    zoom: 0.72  # its images are small; this brings its animals to the size of DUO's
    absent: [fish, jellyfish, diver, robot]
    credit: >-
      UODD, Jiang et al., "Underwater Species Detection using Channel Sharpening Attention".
      No licence is stated.
  - path: ${UNDERWATER_DETECT_DATA}/suim
    weight: 0.28
    # Its coral, wrecks and dark holes are the hard negatives for the seabed classes. It has no
    # boxes for urchins, so the images that show one (model-labelled) are excluded.
    absent: [holothurian, echinus, scallop, starfish]
    exclude: [d_r_305_, f_r_84_, f_r_1150_, f_r_1198_, f_r_1933_, f_r_1957_, f_r_2012_, f_r_2077_, n_l_73_]
    credit: SUIM, Islam et al., University of Minnesota, IROS 2020. MIT licence.
  - path: ${UNDERWATER_DETECT_DATA}/aquarium
    weight: 0.13
    absent: [holothurian, scallop, diver, robot]
    credit: Aquarium, Roboflow. CC BY 4.0.
  - path: ${UNDERWATER_DETECT_DATA}/deepfish
    weight: 0.03
    rename: {"*": fish}
    absent: [holothurian, echinus, scallop, starfish, jellyfish, diver, robot]
    credit: >-
      DeepFish, Saleh et al., with boxes by a Roboflow user. The copy used was offered under
      CC BY 4.0.
