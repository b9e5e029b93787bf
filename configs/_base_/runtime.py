seed = 0
devices = 1  # per node
num_nodes = 1
accelerator = "auto"  # a GPU if there is one; or "cpu", "cuda"
precision = "auto"  # bfloat16 where the hardware has it; or "bf16", "float32"
work_dir = None  # work_dirs/<config name>
load_from = None
