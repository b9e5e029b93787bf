#!/usr/bin/env bash
# Train under SLURM: [GPUS=8 GPUS_PER_NODE=8] tools/slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [crayfish train options]
# CPUS_PER_TASK and SRUN_ARGS are read too, and GRES=none asks for no GPUs. The same command again resumes the run.
set -euo pipefail
if [ $# -lt 4 ]; then
  echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [crayfish train options]" >&2
  exit 2
fi
gpus=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}
if ((gpus % per_node)); then
  echo "GPUS=$gpus is not a multiple of GPUS_PER_NODE=$per_node" >&2
  exit 2
fi
read -ra extra <<<"${SRUN_ARGS:-}"

exec srun --partition="$1" --job-name="$2" --gres="${GRES:-gpu:$per_node}" \
  --nodes=$((gpus / per_node)) --ntasks="$gpus" --ntasks-per-node="$per_node" \
  --cpus-per-task="${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 ${extra[@]+"${extra[@]}"} \
  "${PYTHON:-python}" -u -m crayfish_mm train "$3" --work-dir "$4" --resume \
  --devices "$per_node" --num-nodes $((gpus / per_node)) "${@:5}"
