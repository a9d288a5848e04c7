# The command line, for moves, a mirror, upkeep or the console beside a database of yours.
#
#     docker build --file deploy/Dockerfile --tag respool .
#     docker run --rm --env RESPOOL_URL respool doctor
#
# The project's checks have no Docker engine, and so do not build this image.

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package respool-cli

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/respool /usr/local/bin/respool
USER nobody
ENTRYPOINT ["respool"]
