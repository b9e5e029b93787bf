_base_ = "scm_detr_r18.py"

# The paper's public data, as it unpacks: see docs/sexing.md. It has no file that names its classes.
data = dict(root="data/Procambarus-clarkii-Gonad-Dataset", read=dict(classes=["cray", "female", "male"]))
