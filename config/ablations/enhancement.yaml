# What LCAHE-WT is worth, against its wavelet step alone and against no enhancement.
recipe: reefnet-enhancement
rows:
  - {title: none, enhance.mode: none}
  - {title: wavelet step, enhance.clip_limit: 0}
  - {title: LCAHE-WT}
