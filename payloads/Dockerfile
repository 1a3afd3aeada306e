# An image for ringlab's own payloads. It needs neither sshd nor ringlab: each run mounts its code, data and outputs.
#
#   docker build -t ringlab-payloads payloads/
#   orchestrate +exp=resnet50_cifar10 container.image=ringlab-payloads
#
# torch's default wheel brings CUDA 13. For V100s or CPUs, add --build-arg BUILD=cu126 or BUILD=cpu.
ARG BASE=docker.io/library/python:3.12-slim
FROM ${BASE}
ARG TORCH=2.13.0
ARG BUILD=
RUN python3 -m pip install --no-cache-dir "torch==${TORCH}${BUILD:++$BUILD}" numpy pillow \
    ${BUILD:+--extra-index-url https://download.pytorch.org/whl/$BUILD}
