#!/usr/bin/env bash
# Checks, tunes and benchmarks a built wgrad on this machine's GPU, beside PyTorch with CUDA.
# It needs no network and ends within 8 minutes.
#
# usage: benches/gpu.sh WGRAD_BINARY OUTPUT_FOLDER
set -euo pipefail
wgrad=${1:?give the path of the wgrad binary}
out=${2:?give a folder for the results}
here=$(dirname "$0")
mkdir -p "$out"
# The untuned figures must not see an earlier table, nor may this replace the user's own.
WGRAD_TUNING_DIR=$(mktemp -d)
export WGRAD_TUNING_DIR WGRAD_DEVICE=${WGRAD_DEVICE:-gpu}
trap 'rm -r "$WGRAD_TUNING_DIR"' EXIT

bench() { timeout 30 "$wgrad" bench --json --seconds 0.5 "$@"; }
torch() { timeout "$1" python3 "$here/peers/torch_peer.py" --device cuda --seconds 0.3 "${@:2}" || true; }

timeout 80 "$wgrad" check | tee "$out/check.txt"
bench > "$out/untuned.jsonl"
timeout 100 "$wgrad" tune > "$out/tune.txt"
bench --profile > "$out/tuned.jsonl" 2> "$out/profile.txt"
bench --mixed-precision --only mlp-wide,resnet9,matmul-4096 > "$out/mixed.jsonl"
torch 100 --mode graph > "$out/torch-graph.jsonl"
torch 60 --mode eager --precision default > "$out/torch-eager.jsonl"
timeout 30 python3 "$here/gpu_table.py" "$out" | tee "$out/table.md"
