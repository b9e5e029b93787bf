# The paper's second data set: three crab parts in 2,335 / 333 / 417 images. Its own split and class names are used.
_base_ = "dhbc_n.py"

data = dict(root="data/SHOUCRAB", batch_size=16)
