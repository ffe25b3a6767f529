# docker build --tag keepwarm [--build-arg BACKEND=vulkan|cuda] .    See docs/getting-started/docker.md.
ARG BACKEND=cpu
ARG DEBIAN=docker.io/library/debian:trixie-slim
ARG CUDA_TOOLKIT=docker.io/nvidia/cuda:12.9.1-devel-ubuntu24.04
ARG CUDA_RUNTIME=docker.io/nvidia/cuda:12.9.1-runtime-ubuntu24.04

# Each backend has two bases: one to compile on and one to run on.
FROM ${DEBIAN} AS cpu-toolkit

FROM ${DEBIAN} AS cpu-runtime

FROM ${DEBIAN} AS vulkan-toolkit
RUN apt-get update \
 && apt-get install -y --no-install-recommends glslc libvulkan-dev spirv-headers \
 && rm -rf /var/lib/apt/lists/*
ENV BACKEND_OPTION=-DGGML_VULKAN=ON

FROM ${DEBIAN} AS vulkan-runtime
RUN apt-get update \
 && apt-get install -y --no-install-recommends libvulkan1 mesa-vulkan-drivers \
 && rm -rf /var/lib/apt/lists/*

FROM ${CUDA_TOOLKIT} AS cuda-toolkit
ENV BACKEND_OPTION=-DGGML_CUDA=ON

FROM ${CUDA_RUNTIME} AS cuda-runtime


FROM ${BACKEND}-toolkit AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
        ca-certificates ccache cmake g++ ninja-build python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/keepwarm
WORKDIR /src
COPY . .
ARG CMAKE_ARGS
ARG CMAKE_BUILD_PARALLEL_LEVEL
RUN --mount=type=cache,target=/root/.cache \
    CMAKE_ARGS="-DKEEPWARM_PORTABLE=ON ${BACKEND_OPTION} ${CMAKE_ARGS}" \
    /opt/keepwarm/bin/pip wheel --verbose --no-deps --wheel-dir /dist . \
 && /opt/keepwarm/bin/pip install "$(echo /dist/*.whl)[media,s3]"


FROM ${BACKEND}-runtime
# Ubuntu, under CUDA, already has a user 1000.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl python3 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --non-unique --uid 1000 keepwarm \
 && install --directory --owner 1000 --group 1000 /models /state
COPY --from=build /opt/keepwarm /opt/keepwarm
# This address is beyond loopback, so clients need the key unless `serve` is given --no-key.
ENV PATH=/opt/keepwarm/bin:${PATH} \
    XDG_CONFIG_HOME=/etc \
    KEEPWARM_HOST=0.0.0.0 \
    KEEPWARM_PORT=8080 \
    KEEPWARM_MODELS=/models \
    KEEPWARM_STATE=/state
USER 1000:1000
VOLUME /models /state
EXPOSE 8080
# The server answers only once `--starter` has fetched its model.
HEALTHCHECK --start-period=10m --timeout=10s \
    CMD ["sh", "-c", "curl -fsS --noproxy '*' http://127.0.0.1:$KEEPWARM_PORT/health || exit 1"]
ENTRYPOINT ["keepwarm"]
CMD ["serve"]
