#!/bin/bash
# Build the Dockerfile without a Docker engine, convert it with Apptainer, and run the demo in it.
set -euo pipefail
umask 022

usage() {
    cat << 'END'
Usage: docker/build.sh [options] FOLDER

Run it as root, with buildah and apptainer on PATH. FOLDER is new, and in a place that other users can read.
It gets bids_mrgan.tar (for `docker load` and Apptainer), bids_mrgan.sif, the same image unpacked, and the demo.

  --variant NAME  cpu (the default) or cuda
  --wheels DIR    take PyTorch's wheel from here, not from its index
  --atlas DIR     take the atlas from this folder, filled by `mrgan atlas`, not from its publishers
  --rootfs DIR    start from this Debian 12 tree, with Python 3.14 in /usr/local, not from a registry's image
  --ca-cert FILE  the certificates that pip needs behind a proxy; they are not kept in the image
  --user NAME     the ordinary user who runs the demo (default: the one who called sudo)
  --no-sif        leave out bids_mrgan.sif, which is slow to compress
END
    exit "$1"
}

repository=$(cd "$(dirname "$0")/.." && pwd)
options=() folder='' rootfs='' certificates='' sif=yes user=${SUDO_USER:-}
while (($#)); do
    case $1 in
        --variant) options+=(--build-arg "VARIANT=$2") && shift ;;
        --wheels) options+=(--volume "$(realpath -e "$2"):/mnt/wheels:ro" --build-arg WHEELS=/mnt/wheels) && shift ;;
        --atlas) options+=(--volume "$(realpath -e "$2"):/mnt/atlas:ro" --build-arg ATLAS=/mnt/atlas) && shift ;;
        --rootfs) rootfs=$(realpath -e "$2") && shift ;;
        --ca-cert) certificates=$(realpath -e "$2") && shift ;;
        --user) user=$2 && shift ;;
        --no-sif) sif='' ;;
        -h | --help) usage 0 ;;
        -*) usage 64 >&2 ;;
        *) folder=$(realpath -m "$1") ;;
    esac
    shift
done
[[ $folder && $user && $EUID == 0 ]] || usage 64 >&2
type buildah apptainer
id "$user"

mkdir "$folder"
scratch=$folder/scratch
install -d -o "$user" "$scratch"/{home,tmp} "$folder"/{demo,.}
install -d -m 555 "$scratch/read-only"
trap 'rm -rf "$scratch"' EXIT
cd "$folder"

builder() {
    BUILDAH_ISOLATION=chroot STORAGE_DRIVER=vfs buildah --root "$scratch/store" --runroot "$scratch/run" "$@"
}

as_user() {
    runuser -u "$user" -- env -i HOME="$scratch/home" APPTAINER_TMPDIR="$scratch/tmp" \
        PATH="$(dirname "$(command -v apptainer)"):/usr/bin:/bin" "$@"
}

make_base() {
    local container
    container=$(builder from scratch)
    builder add --quiet "$container" "$rootfs" /
    builder config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    builder commit --quiet --rm "$container" localhost/base
    options+=(--pull-never --build-arg BASE=localhost/base)
}

build() {
    [[ -z $rootfs ]] || make_base
    if [[ $certificates ]]; then
        printf '[global]\ncert = /run/ca.crt\n' > "$scratch/pip.conf"
        options+=(--volume "$certificates:/run/ca.crt:ro" --volume "$scratch/pip.conf:/etc/pip.conf:ro")
    fi
    builder bud "${options[@]}" --tag localhost/bids_mrgan "$repository"
    builder push --quiet localhost/bids_mrgan docker-archive:bids_mrgan.tar:bids_mrgan:latest
    chmod a+r bids_mrgan.tar
}

convert() {
    as_user apptainer --silent build --sandbox bids_mrgan.sandbox docker-archive:bids_mrgan.tar
    [[ -z $sif ]] || as_user apptainer --silent build bids_mrgan.sif bids_mrgan.sandbox
}

try_as_unknown_user() {
    local container
    container=$(builder from --pull-never localhost/bids_mrgan)
    builder run --user 12345:12345 "$container" -- env BIDS_MRGAN_OFFLINE=1 mrgan atlas
    builder rm "$container"
}

run_demo() {
    local contained=(--cleanenv --containall --net --network none --home "$scratch/read-only:/home/read-only")
    as_user apptainer run "${contained[@]}" bids_mrgan.sandbox --version
    as_user apptainer exec "${contained[@]}" --bind demo:/demo --env NUMBA_DEBUG_CACHE=1 bids_mrgan.sandbox \
        mrgan demo /demo --children 30 | tee "$scratch/demo.log"
    test -s demo/results/group.html
    grep -q '^\[cache\] data loaded' "$scratch/demo.log"
    if grep '^\[cache\] data saved' "$scratch/demo.log"; then
        echo "These kernels were compiled at run time. Add them to docker/precompile.py." >&2
        exit 1
    fi
}

build
try_as_unknown_user
convert
run_demo
echo "The image works. Its demo is in $folder/demo/results/group.html"
