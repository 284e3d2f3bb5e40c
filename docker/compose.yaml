# Elasticsearch, Kibana and quadlens on one machine. Run ./init.sh first; docs/docker.md has the rest.
# Traffic is plain HTTP, so every port is published on loopback alone.
name: quadlens

x-elasticsearch-image: &elasticsearch-image docker.elastic.co/elasticsearch/elasticsearch:${ELASTIC_VERSION:-9.1.5}
x-elastic-password: &elastic-password ${ELASTIC_PASSWORD:?run docker/init.sh first}
x-kibana-password: &kibana-password ${KIBANA_PASSWORD:?run docker/init.sh first}

x-quadlens: &quadlens
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      USER_ID: ${USER_ID:-1000}
  command: [serve, --host, 0.0.0.0, --allow-host, quadlens]
  environment:
    QUADLENS_URL: http://elasticsearch:9200
    QUADLENS_USERNAME: elastic
    QUADLENS_PASSWORD: *elastic-password
  ports:
    - 127.0.0.1:9280:9280
  volumes:
    - quadlens:/data
    - type: bind
      source: ${PICTURES:?run docker/init.sh first}
      target: /pictures
      read_only: true
  depends_on:
    elasticsearch:
      condition: service_healthy
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9280/_health')"]
    interval: 10s
    start_period: 5m
  restart: unless-stopped

services:
  elasticsearch:
    image: *elasticsearch-image
    environment:
      discovery.type: single-node
      xpack.security.enabled: "true"
      xpack.security.http.ssl.enabled: "false"
      xpack.license.self_generated.type: basic
      # The default shares would make indices read-only on a large disk that is merely 95% full.
      cluster.routing.allocation.disk.watermark.low: 3gb
      cluster.routing.allocation.disk.watermark.high: 2gb
      cluster.routing.allocation.disk.watermark.flood_stage: 1gb
      ELASTIC_PASSWORD: *elastic-password
      ES_JAVA_OPTS: -Xms${HEAP:-2g} -Xmx${HEAP:-2g}
    ports:
      - 127.0.0.1:9200:9200
    volumes:
      - elasticsearch:/usr/share/elasticsearch/data
    healthcheck:
      test:
        - CMD-SHELL
        - curl --fail --silent --user "elastic:$$ELASTIC_PASSWORD" "localhost:9200/_cluster/health?wait_for_status=yellow"
      interval: 5s
      start_period: 3m
    restart: unless-stopped

  # Kibana refuses to run as elastic, and its own account starts without a password.
  kibana-account:
    image: *elasticsearch-image
    environment:
      ELASTIC_PASSWORD: *elastic-password
      KIBANA_PASSWORD: *kibana-password
    entrypoint: [bash, -c]
    command:
      - >-
        curl --fail --silent --show-error --retry 10 --user "elastic:$$ELASTIC_PASSWORD"
        --header "Content-Type: application/json" --data "{\"password\": \"$$KIBANA_PASSWORD\"}"
        http://elasticsearch:9200/_security/user/kibana_system/_password
    depends_on:
      elasticsearch:
        condition: service_healthy

  kibana:
    image: docker.elastic.co/kibana/kibana:${ELASTIC_VERSION:-9.1.5}
    environment:
      ELASTICSEARCH_HOSTS: http://elasticsearch:9200
      ELASTICSEARCH_USERNAME: kibana_system
      ELASTICSEARCH_PASSWORD: *kibana-password
      XPACK_ENCRYPTEDSAVEDOBJECTS_ENCRYPTIONKEY: ${KIBANA_KEY:?run docker/init.sh first}
      TELEMETRY_OPTIN: "false"
    ports:
      - 127.0.0.1:5601:5601
    depends_on:
      kibana-account:
        condition: service_completed_successfully
    healthcheck:
      test: [CMD, curl, --fail, --silent, "localhost:5601/api/status"]
      interval: 5s
      start_period: 5m
    restart: unless-stopped

  quadlens:
    <<: *quadlens
    profiles: [cpu]

  quadlens-gpu:
    <<: *quadlens
    profiles: [gpu]
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        USER_ID: ${USER_ID:-1000}
        TORCH: cu128
    networks:
      default:
        aliases: [quadlens]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  elasticsearch:
  quadlens:
