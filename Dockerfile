FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin postern && cp target/release/postern /postern

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home postern \
    && install -d -o postern -g postern -m 0700 /data
COPY --from=build /postern /usr/local/bin/postern
USER 10001
ENV POSTERN_LISTEN=0.0.0.0:8420 POSTERN_DATA_DIR=/data
VOLUME /data
EXPOSE 8420
HEALTHCHECK --interval=10s --timeout=6s CMD ["curl", "-fsS", "-o", "/dev/null", "http://127.0.0.1:8420/readyz"]
ENTRYPOINT ["postern"]
CMD ["serve"]
