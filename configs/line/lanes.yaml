# The number that the PLC reads for each lane. The lane `reject` is always 0.
lanes: {large: 1, small: 2}
# The first rule that fits decides. An animal in doubt is rejected, and so is one that no rule fits.
rules:
  - {lane: large, length: {min: 100}}
  - {lane: small, length: {min: 60}}
