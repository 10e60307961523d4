#!/bin/bash
# Install bids_mrgan in an image of Debian 12 with Python 3.14. Dockerfile and Singularity.def do nothing else.
#   VARIANT  cpu (the default) or cuda
#   WHEELS   a folder with PyTorch's wheel, in place of its index; other wheels there may be used too
#   ATLAS    a folder filled by `mrgan atlas`, in place of the download
set -euo pipefail
umask 022
source_dir=$(cd "$(dirname "$0")/.." && pwd)
prefix=/opt/bids_mrgan
: "${VARIANT:=cpu}" "${WHEELS:=}" "${ATLAS:=}"
# shellcheck source=docker/versions.sh
source "$source_dir/docker/versions.sh"
HOME=$(mktemp -d)
export HOME DEBIAN_FRONTEND=noninteractive PATH=$prefix/venv/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1

pip_install() {
    pip install --no-cache-dir --no-compile --no-deps ${WHEELS:+--find-links "$WHEELS"} "$@"
}

install_system() {
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends ca-certificates libgomp1 "$@"
    apt-get clean
    rm -rf /var/lib/apt/lists/*
    python3 -m venv $prefix/venv
    pip_install --requirement "$source_dir/docker/requirements.txt"
}

install_cpu() {
    install_system
    if [[ $WHEELS ]]; then
        pip_install --no-index "$TORCH"
    else
        pip_install --index-url https://download.pytorch.org/whl/cpu "$TORCH"
    fi
    rm -rf $prefix/venv/lib/python3*/site-packages/torch/{include,test}
}

install_cuda() {
    # These stay in the image: Triton builds its launcher when a job starts.
    install_system g++
    pip_install --requirement "$source_dir/docker/requirements-cuda.txt" "$TORCH"
    local toolkit=("$prefix"/venv/lib/python3*/site-packages/nvidia/cu13)
    ln -sf libcudart.so.13 "${toolkit[0]}/lib/libcudart.so"
    CUDA_HOME=${toolkit[0]} MAMBA_FORCE_BUILD=TRUE pip_install --no-build-isolation "$MAMBA"
    python -c "import torch, selective_scan_cuda; assert torch.version.cuda"
}

install_app() {
    pip_install --no-build-isolation "$source_dir"
    pip check
    # The image is read-only when it runs, and converting it may change the files' times.
    python -m compileall -qq -f -j 0 -x '/tests/' --invalidation-mode unchecked-hash $prefix/venv/lib ||
        echo "Some files are for another Python, and were not compiled."
}

install_atlas() {
    mkdir -p $prefix/atlas
    if [[ $ATLAS ]]; then
        cp -RL --no-preserve=mode "$ATLAS/." $prefix/atlas
        BIDS_MRGAN_OFFLINE=1 mrgan atlas $prefix/atlas
    else
        mrgan atlas $prefix/atlas --atlas all
    fi
    cp "$source_dir"/docker/licenses/* $prefix/atlas
}

case $VARIANT in
    cpu) install_cpu ;;
    cuda) install_cuda ;;
    *) echo "VARIANT is cpu or cuda, not $VARIANT." >&2 && exit 64 ;;
esac
install_app
install_atlas
python "$source_dir/docker/precompile.py" $prefix/kernels
chmod -R a+rX $prefix
rm -rf "$HOME"
