# Both stages are Debian 13, so that the binary finds the C library that it was linked against.
FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin watchkeeper

# glibc, libgcc and CA certificates; no shell and no package manager.
FROM gcr.io/distroless/cc-debian13:nonroot
LABEL org.opencontainers.image.title="watchkeeper" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /src/target/release/watchkeeper /usr/local/bin/watchkeeper
COPY LICENSE /usr/share/doc/watchkeeper/LICENSE
# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 8080 8443 9443
ENTRYPOINT ["/usr/local/bin/watchkeeper"]
CMD ["run"]
