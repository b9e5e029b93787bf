"""supervision's line counter, for counting.py: frames of scored boxes in, and each crossing's frame and box out."""

import json
import sys

import numpy as np
import supervision as sv

width, height, rate = map(int, sys.argv[1:])
tracker = sv.ByteTrack(frame_rate=rate)
# The box's centre decides, which counts more of these animals than the default of all four corners.
line = sv.LineZone(sv.Point(width / 2, -height), sv.Point(width / 2, 2 * height), [sv.Position.CENTER])
crossings = []
for number, rows in json.load(sys.stdin):
    table = np.reshape(rows, (-1, 5))
    found = sv.Detections(table[:, :4], confidence=table[:, 4], class_id=np.zeros(len(table), int))
    tracked = tracker.update_with_detections(found)
    crossings += [(number, box) for box in tracked.xyxy[np.logical_or(*line.trigger(tracked))].tolist()]
print(json.dumps(crossings))
