# Two replicas behind a router on localhost:8080, and an S3 server that holds their chats.
# See docs/guides/fleet.md.
name: keepwarm-fleet

x-keys: &keys
  AWS_ACCESS_KEY_ID: keepwarm
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?Set STORE_SECRET to a long random text}

x-replica: &replica
  build: ..
  depends_on:
    bucket: {condition: service_completed_successfully}
    model: {condition: service_completed_successfully}
  command: [serve, "${MODEL:?Set MODEL to a name that keepwarm pull knows}"]
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://store:8333
    KEEPWARM_SHARED_STORE: s3://keepwarm/chats
    KEEPWARM_API_KEY: ${KEEPWARM_API_KEY:?Set KEEPWARM_API_KEY to the key that clients will send}
    KEEPWARM_DRAIN: 60s
    KEEPWARM_UNLOAD_AFTER: "0"
  stop_grace_period: 75s
  volumes:
    - models:/models:ro
  restart: unless-stopped

services:
  one: *replica
  two: *replica

  router:
    image: docker.io/library/haproxy:lts-alpine
    environment:
      LISTEN: ":8080"
      REPLICA_1: one:8080
      REPLICA_2: two:8080
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    restart: unless-stopped

  store:
    image: &seaweedfs docker.io/chrislusf/seaweedfs:4.18
    # Only the S3 port, which asks for the keys, is open to the other containers.
    command:
      [server, -dir=/data, -s3, -ip=127.0.0.1, -ip.bind=127.0.0.1, -s3.ip.bind=0.0.0.0,
       -master.telemetry=false]
    environment: *keys
    volumes:
      - store:/data
    restart: unless-stopped

  # These two run once, before the replicas.
  bucket:
    image: *seaweedfs
    network_mode: service:store
    entrypoint:
      - sh
      - -c
      - >-
        until printf 's3.bucket.create -name keepwarm\ns3.bucket.list\n' | weed shell -master 127.0.0.1:9333
        | grep -q 'keepwarm.*size'; do sleep 1; done

  model:
    build: ..
    command: [pull, "${MODEL}"]
    volumes:
      - models:/models

volumes:
  models:
  store:
