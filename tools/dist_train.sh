#!/usr/bin/env bash
# Train on several GPUs: tools/dist_train.sh CONFIG GPUS [crayfish train options]
# For several nodes, run it on each with NNODES, NODE_RANK, MASTER_ADDR and, if need be, PORT set.
set -euo pipefail
if [ $# -lt 2 ]; then
  echo "usage: $0 CONFIG GPUS [crayfish train options]" >&2
  exit 2
fi
nodes=${NNODES:-1}

exec "${PYTHON:-python}" -m torch.distributed.run \
  --nnodes="$nodes" --node-rank="${NODE_RANK:-0}" --nproc-per-node="$2" \
  --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" \
  --module crayfish_mm train "$1" --devices "$2" --num-nodes "$nodes" "${@:3}"
