FROM debian:13-slim AS build
WORKDIR /source
COPY scripts/deps scripts/
RUN scripts/deps --package
COPY . .
RUN cmake --preset release && cmake --build --preset release --target package

FROM debian:13-slim
# The user has the number of RabbitMQ's, so that it can write to a volume which that image has used.
RUN --mount=from=build,source=/source/build/release,target=/built \
    groupadd --system --gid 999 leveret && \
    useradd --system --uid 999 --gid leveret --home-dir /var/lib/rabbitmq --shell /usr/sbin/nologin leveret && \
    apt-get update && apt-get install -y --no-install-recommends /built/leveret_*.deb && rm -rf /var/lib/apt/lists/* && \
    install -d -o leveret -g leveret /etc/rabbitmq /etc/rabbitmq/conf.d /var/lib/rabbitmq /var/lib/rabbitmq/mnesia \
        /var/log/rabbitmq && \
    ln -s docker-entrypoint.sh /usr/local/bin/rabbitmq-server
COPY packaging/container/entrypoint /usr/local/bin/docker-entrypoint.sh
USER 999
VOLUME /var/lib/leveret
ENV PATH=/usr/lib/leveret/bin:$PATH RABBITMQ_ENABLED_PLUGINS_FILE=/etc/rabbitmq/enabled_plugins
EXPOSE 5672 5552 15672 15692 25672 1883 8883 61613 61614 15674 15675
HEALTHCHECK CMD ["leveretctl", "-q", "check_running"]
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["leveret"]
