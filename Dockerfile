# One image for every role: broker, render worker and command line. See docs/deployment.md.
FROM rust:1.95-slim-bookworm AS build
# `--build-arg FEATURES=` leaves out documents, and with them most of the build's time.
ARG FEATURES=default
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY crates crates
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --package semel --no-default-features --features "$FEATURES" \
    && cp target/release/semel /usr/local/bin/semel

FROM debian:bookworm-slim
# The shell stays, for `--then` and `semel work`. There are no fonts to install: documents do not use the system's.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data --skel /dev/null semel
COPY --from=build /usr/local/bin/semel /usr/local/bin/semel
USER 10001
WORKDIR /data
# Beyond loopback a broker does not start without SEMEL_TOKEN.
ENV SEMEL_LISTEN=0.0.0.0:6789
EXPOSE 6789 6790
ENTRYPOINT ["semel"]
CMD ["serve"]
