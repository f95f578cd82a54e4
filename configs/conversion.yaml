# For checking a conversion with `lens diff`: loose enough for rounding to half precision, and little else.
version: 1
extends: [lens:recommended]

diff:
  atol: 0.01
  rtol: 1e-5
  # Most weights are smaller than this atol, so it alone would accept a fine-tune.
  max_rel_l2: rounding
