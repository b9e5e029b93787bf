_base_ = "yolov5n.py"

model = dict(scale="s")
