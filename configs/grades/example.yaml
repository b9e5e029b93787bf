# An example for `--grades`: change the bands to your buyer's. The first rule that fits decides.
# `weight` comes from `crayfish fit --column weight`, through --estimate.
unit: mm
grades:
  - {grade: claw missing, missing_claws: {min: 1}}
  - {grade: large, weight: {min: 30}}
  - {grade: medium, weight: {min: 20, below: 30}}
  - {grade: small}
