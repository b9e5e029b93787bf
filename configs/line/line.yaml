# Each key is an option of `crayfish stream`. Paths are relative to this file.
mm_per_pixel: 0.45
direction: left
trigger: 0.5
gate: 600
rules: lanes.yaml
modbus: 5020
web: 8080
out: /var/lib/crayfish/animals.jsonl
append: true
keep: /var/lib/crayfish/doubtful
