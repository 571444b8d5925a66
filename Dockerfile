FROM debian:13-slim AS build
WORKDIR /source
COPY scripts/deps scripts/
RUN scripts/deps --package
COPY . .
RUN cmake --preset release && cmake --build --preset release --target package

FROM debian:13-slim
RUN --mount=from=build,source=/source/build/release,target=/built \
    apt-get update && apt-get install -y --no-install-recommends /built/leveret_*.deb && rm -rf /var/lib/apt/lists/*
USER leveret
VOLUME /var/lib/leveret
ENV LEVERET_DATA_DIR=/var/lib/leveret RABBITMQ_CONFIG_FILE=/etc/leveret/leveret.conf
EXPOSE 5672 5552 15672 15692
HEALTHCHECK CMD ["leveretctl", "-q", "ping"]
CMD ["leveret"]
