# docker build -t pcache:0.1.0 .
# docker build -t pcache:0.1.0-root --target root .    # For Fluid, which cannot choose the user.

FROM debian:12 AS build
COPY . /source
RUN /source/scripts/package

FROM debian:12-slim AS root
RUN --mount=from=build,source=/source/build/dist,target=/dist \
    groupadd --system --gid 7473 pcache \
    && useradd --system --uid 7473 --gid pcache --create-home --home-dir /var/lib/pcache pcache \
    && apt-get update \
    && apt-get install -y --no-install-recommends /dist/pcache_*.deb ibverbs-providers jq libfabric1 \
    && rm -rf /var/lib/apt/lists
ENTRYPOINT ["pcache"]
CMD ["--help"]

# Masters, workers, the gateway and the CSI controller need no more. A mount needs --user 0.
FROM root
USER 7473:7473
