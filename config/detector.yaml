# The node's parameters; `underwater-detect run --params` reads the same file.
# These are the defaults of the few that are most often changed. docs/settings.md lists them all.
/**:
  ros__parameters:
    model: reefnet
    device: auto
    confidence: 0.25
    mask:
      margin: -1
      invert: false
