#!/bin/bash
# Write the images' locked versions from setup.cfg, with uv. Versions stay as they are unless --upgrade is given.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=docker/versions.sh
source versions.sh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

resolve() {
    uv pip compile --quiet --python-version "$(cat ../.python-version)" --python-platform x86_64-manylinux_2_36 \
        --no-header --no-annotate --no-emit-package torch "$@"
}

cat requirements.txt requirements-cuda.txt | tee "$work/cpu" > "$work/cuda"
printf '%s\n' "$TORCH" "${MAMBA_NEEDS[@]}" | resolve ../setup.cfg - --output-file "$work/cuda" "$@"
# The CPU build of PyTorch needs what PyPI's does, less the GPU's libraries.
resolve ../setup.cfg --constraint "$work/cuda" --constraint <(echo "$TORCH") --output-file "$work/cpu" --upgrade \
    --override <(printf '%s; sys_platform == "never"\n' cuda-toolkit cuda-bindings triton \
        nvidia-{cudnn,cusparselt,nccl,nvshmem}-cu13 nvidia-{cublas,cusolver,cusparse,nvjitlink,cuda-nvrtc})
{
    echo "# What both images hold, PyTorch aside. docker/lock.sh writes this file."
    cat "$work/cpu"
} > requirements.txt
{
    echo "# What the CUDA image adds, PyTorch and mamba-ssm aside. docker/lock.sh writes this file."
    grep -vxFf "$work/cpu" "$work/cuda"
} > requirements-cuda.txt
