# shellcheck shell=bash disable=SC2034
# The two packages that need an index or a build of their own. After changing one, run docker/lock.sh.
TORCH=torch==2.16.0
MAMBA=mamba-ssm==2.3.2.post1
# What mamba-ssm declares, and the CUDA compiler that builds it.
MAMBA_NEEDS=(
    tilelang==0.1.8 'apache-tvm-ffi<=0.1.9' 'quack-kernels>=0.3.4' ninja einops transformers wheel
    'cuda-toolkit[nvcc,cccl,crt,nvvm]'
)
