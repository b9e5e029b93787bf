# What `crayfish demo` runs: about two minutes on two CPU cores, from random weights so that it needs no download.
_base_ = "dhbc_fast.py"

model = dict(backbone=dict(pretrained=False))
data = dict(root="sample", img_size=256)
schedule = dict(epochs=24, val_interval=8)
