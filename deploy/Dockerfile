# From the repository's root: docker build -f deploy/Dockerfile -t coatcheck .
FROM debian:12-slim AS build
WORKDIR /src
COPY . .
RUN deploy/install-deps build package && make deb

FROM debian:12-slim
COPY --from=build /src/build/coatcheck_*.deb /tmp/
RUN useradd --uid 10001 --user-group --home-dir /var/lib/coatcheck coatcheck \
    && apt-get update \
    && apt-get install --yes --no-install-recommends /tmp/coatcheck_*.deb \
    && rm -rf /var/lib/apt/lists/* /tmp/coatcheck_*.deb \
    && install -d -o coatcheck -g coatcheck /run/coatcheck
USER 10001:10001
ENV COATCHECK_HOME=/var/lib/coatcheck COATCHECK_LISTEN=0.0.0.0:8877
VOLUME /var/lib/coatcheck
EXPOSE 8877
ENTRYPOINT ["coatcheck"]
CMD ["serve"]
