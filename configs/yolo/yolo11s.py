_base_ = "yolo11n.py"

model = dict(scale="s")
