# The starter's recipe. `make starter` draws its pictures and runs it.
_base_ = "../dinov2/dinov2_s.py"

model = dict(backbone=dict(dropout=0.3, cache_gb=6))
# The drawings are varied already. Left as they are, each passes through the transformer only once.
data = dict(batch_size=8, crop_size=None, augment=[], split=dict(find_copies=False), read=dict(empty="keep"))
schedule = dict(epochs=7, val_interval=7)
views = dict(count=6, trunk_size=140)
needs_claws = True  # It has seen few other animals, and would take a shrimp's body for a crayfish's.
