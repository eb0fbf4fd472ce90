#!/usr/bin/env bash
# Ten minutes on a GPU: both papers at full size, new reference results, and then the benchmarks that fit.
# Run it as: uv run --extra cuda13 --extra bench benchmarks/gpu.sh
set -euo pipefail
cd "$(dirname "$0")/.."
out=${1:-outputs/benchmarks-gpu}
python -c 'import jax; jax.devices("gpu")'

# Each part is saved as it ends, so running out of time loses only the one in hand.
within_time() {
    [ "$SECONDS" -lt 580 ] && timeout $((585 - SECONDS)) python -m benchmarks --out "$out" "$@"
}

within_time papers
python -m benchmarks.reference outputs/papers/benchmark
within_time mlp gru world conv mlp_deep mlp_wide gru_other world_8 || echo "Not every workload ended: see above."
python -m benchmarks --out "$out" --tables-only
