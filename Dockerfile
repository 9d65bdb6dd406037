FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --package furrow && cp target/release/furrow /furrow

FROM debian:bookworm-slim
# A process of a program that cannot be read keeps its environment, and so the secrets, from jobs of the same user.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates curl git git-lfs openssh-client tini \
    && rm -r /var/lib/apt/lists/* \
    && chmod 711 /usr/bin/tini \
    && groupadd --gid 10001 furrow \
    && useradd --uid 10001 --gid furrow --home-dir /nonexistent --no-create-home furrow \
    && install --directory --owner furrow --group furrow /var/lib/furrow /var/cache/furrow \
        /var/lib/furrow-secrets/server /var/lib/furrow-secrets/executor
COPY --from=build /furrow /usr/local/bin/
COPY deploy/create-secrets /usr/local/share/furrow/
COPY LICENSE /usr/local/share/doc/furrow/

ENV FURROW_LISTEN=0.0.0.0:8080
ENV FURROW_DATA_DIR=/var/lib/furrow
ENV FURROW_WORK_DIR=/var/lib/furrow/executor
ENV FURROW_TOOLS_DIR=/var/cache/furrow/tools
ENV FURROW_CHECKOUT_ROOT=/var/tmp

# By number, or Kubernetes cannot tell that it is not root.
USER 10001:10001
EXPOSE 8080
# tini reaps orphans, and passes signals to furrow alone: an engine that got SIGTERM would stop in mid-apply.
ENTRYPOINT ["tini", "--", "furrow"]
CMD ["serve"]
