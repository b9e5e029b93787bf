# The paper's network on the synthetic sample: a few minutes on two CPU cores.
_base_ = "dhbc_n.py"

data = dict(root="sample", img_size=256)
schedule = dict(epochs=24, val_interval=8)
