# agents -> Collector -> loopdetect -> Jaeger, whose UI is at http://127.0.0.1:16686
#   docker compose -f collector-config/compose.yaml up --build
name: loopdetect

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.164.0
    command: ["--config=/etc/otelcol/basic.yaml"]
    volumes:
      - ./basic.yaml:/etc/otelcol/basic.yaml:ro
    environment:
      COLLECTOR_GRPC: 0.0.0.0:4317
      COLLECTOR_HTTP: 0.0.0.0:4318
      SIDECAR_GRPC: loopdetect:4317
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on: [loopdetect]

  loopdetect:
    build:
      context: ..
      dockerfile: collector-config/Dockerfile
    command:
      - serve
      - --grpc=0.0.0.0:4317
      - --http=0.0.0.0:4318
      - --forward=grpc://jaeger:4317
    read_only: true
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on: [jaeger]

  jaeger:
    image: jaegertracing/jaeger:2.12.0
    ports:
      - 127.0.0.1:16686:16686
