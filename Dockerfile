ARG BASE=python:3.14-slim-bookworm
# hadolint ignore=DL3006
FROM ${BASE}

# docker/install.sh says what these mean.
ARG VARIANT=cpu
ARG WHEELS=""
ARG ATLAS=""

COPY . /opt/source
RUN bash /opt/source/docker/install.sh && rm -rf /opt/source

ENV PATH=/opt/bids_mrgan/venv/bin:$PATH \
    LANG=C.UTF-8 \
    PYTHONNOUSERSITE=1 \
    BIDS_MRGAN_ATLAS_DIR=/opt/bids_mrgan/atlas \
    BIDS_MRGAN_KERNELS=/opt/bids_mrgan/kernels

LABEL org.opencontainers.image.title="bids_mrgan" \
      org.opencontainers.image.description="Removes scanner effects from infant and child functional connectivity" \
      org.opencontainers.image.licenses="MIT"

ENTRYPOINT ["bids_mrgan"]
