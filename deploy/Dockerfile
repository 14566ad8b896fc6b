# From the top of the checkout:  docker build -f deploy/Dockerfile -t tickwell .

# Debian's etcd, for compose.yaml.
FROM debian:bookworm-slim AS etcd
RUN apt-get update \
    && apt-get install --yes --no-install-recommends etcd-server \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o etcd -g etcd -m 700 /data
USER etcd
ENV ETCD_DATA_DIR=/data
ENTRYPOINT ["etcd"]

FROM python:3.12-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY services services
RUN python -m venv /opt/tickwell \
    && /opt/tickwell/bin/pip install --no-cache-dir --constraint constraints.txt ".[postgresql]"

FROM python:3.12-slim-bookworm AS tickwell
# tini reaps what shell jobs leave behind. A volume takes its owner from the folder that it is mounted on.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/tickwell tickwell \
    && install -d -o tickwell -g tickwell -m 700 /var/lib/tickwell /run/tickwell
COPY --from=build /opt/tickwell /opt/tickwell
ENV PATH=/opt/tickwell/bin:$PATH
ENV TICKWELL_HOME=/var/lib/tickwell
USER 10001
WORKDIR /var/lib/tickwell
EXPOSE 7400 7401 7480 7481
ENTRYPOINT ["tini", "--", "tickwell"]
CMD ["up"]
