_base_ = "yolov8n.py"

model = dict(scale="s")
