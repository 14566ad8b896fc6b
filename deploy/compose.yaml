# A whole cluster on one machine: three etcd members, PostgreSQL, two brokers and two servers.
#
#   echo "POSTGRES_PASSWORD=$(openssl rand -hex 16)" > .env
#   docker compose up --build --detach
#   export TICKWELL_BROKER=127.0.0.1:7400,127.0.0.1:7410
#   export TICKWELL_TOKEN=$(docker compose run --rm -T --entrypoint cat tokens admin.token)
#
# Nothing here has TLS, so ports are published on loopback only. Whoever can write to etcd can run
# code on every agent, so agents are not on its network.
name: tickwell

x-etcd: &etcd
  build: {context: .., dockerfile: deploy/Dockerfile, target: etcd}
  restart: unless-stopped
  networks: [store]
  environment:
    ETCD_SNAPSHOT_COUNT: "5000"
    ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
    ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
    ETCD_INITIAL_CLUSTER: etcd1=http://etcd1:2380,etcd2=http://etcd2:2380,etcd3=http://etcd3:2380

x-tickwell: &tickwell
  build: {context: .., dockerfile: deploy/Dockerfile, target: tickwell}
  restart: unless-stopped
  depends_on:
    tokens: {condition: service_completed_successfully}

x-store: &store
  TICKWELL_ETCD: http://etcd1:2379,http://etcd2:2379,http://etcd3:2379
  TICKWELL_INSECURE: "true"

x-broker: &broker
  <<: *tickwell
  command: [broker, --listen, "0.0.0.0:7400", --http, "0.0.0.0:7480"]
  networks: [store, work]
  environment:
    <<: *store
    TICKWELL_HISTORY: postgresql://tickwell:${POSTGRES_PASSWORD}@postgres/tickwell
  depends_on:
    tokens: {condition: service_completed_successfully}
    postgres: {condition: service_healthy}

x-scheduler: &scheduler
  <<: *tickwell
  networks: [store, work]
  environment:
    <<: *store
    TICKWELL_LISTEN: 0.0.0.0:7401
  # A holder waits up to 30 s for running grids before it hands the role over.
  stop_grace_period: 45s

x-agent: &agent
  <<: *tickwell
  networks: [work]
  environment:
    TICKWELL_BROKER: broker1:7400,broker2:7400
    TICKWELL_TOKEN_FILE: /run/tickwell/agent.token
    TICKWELL_INSECURE: "true"
    TICKWELL_ALLOW: shell,http
  volumes: ["agent-token:/run/tickwell:ro"]
  # Longer than --grace.
  stop_grace_period: 75s

services:
  etcd1:
    <<: *etcd
    command: --name etcd1 --advertise-client-urls http://etcd1:2379 --initial-advertise-peer-urls http://etcd1:2380
    volumes: ["etcd1:/data"]
  etcd2:
    <<: *etcd
    command: --name etcd2 --advertise-client-urls http://etcd2:2379 --initial-advertise-peer-urls http://etcd2:2380
    volumes: ["etcd2:/data"]
  etcd3:
    <<: *etcd
    command: --name etcd3 --advertise-client-urls http://etcd3:2379 --initial-advertise-peer-urls http://etcd3:2380
    volumes: ["etcd3:/data"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    networks: [store]
    environment:
      POSTGRES_USER: tickwell
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put one in deploy/.env, as the top of compose.yaml shows}
    healthcheck: {test: [CMD, pg_isready, --host, 127.0.0.1, --username, tickwell], interval: 2s, retries: 30}
    volumes: ["history:/var/lib/postgresql/data"]

  # Makes the first two tokens, once. Agents are given only their own.
  tokens:
    <<: *tickwell
    restart: on-failure
    depends_on: [etcd1, etcd2, etcd3]
    networks: [store]
    environment: *store
    entrypoint: [sh, -ec]
    command:
      - |
        [ -s admin.token ] || tickwell token create admin --role admin > admin.token
        [ -s /run/tickwell/agent.token ] || tickwell token create agents --role agent > /run/tickwell/agent.token
    volumes: ["admin-token:/var/lib/tickwell", "agent-token:/run/tickwell"]

  broker1:
    <<: *broker
    ports: ["127.0.0.1:7400:7400", "127.0.0.1:7480:7480"]
  broker2:
    <<: *broker
    ports: ["127.0.0.1:7410:7400", "127.0.0.1:7490:7480"]

  scheduler1:
    <<: *scheduler
    command: [scheduler, --name, s1, --advertise, "scheduler1:7401"]
  scheduler2:
    <<: *scheduler
    command: [scheduler, --name, s2, --advertise, "scheduler2:7401"]

  agent1:
    <<: *agent
    command: [agent, --name, s1]
  agent2:
    <<: *agent
    command: [agent, --name, s2]

networks:
  store: {internal: true}
  work: {}

volumes:
  etcd1: {}
  etcd2: {}
  etcd3: {}
  history: {}
  admin-token: {}
  agent-token: {}
