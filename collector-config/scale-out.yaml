# Spreads traces over several sidecars. All the spans of a trace go to the same one.
#
# agents -> this Collector -> loopdetect serve (several) -> your backend
#
#   loopdetect serve --grpc 127.0.0.1:5317 --http 127.0.0.1:5318 --forward grpc://BACKEND:4317
#   loopdetect serve --grpc 127.0.0.1:5327 --http 127.0.0.1:5328 --forward grpc://BACKEND:4317

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-127.0.0.1:4317}
        max_recv_msg_size_mib: 20
      http:
        endpoint: ${env:COLLECTOR_HTTP:-127.0.0.1:4318}

exporters:
  load_balancing:
    routing_key: traceID
    resolver:
      # In Kubernetes, name a headless Service instead:
      #   dns: {hostname: loopdetect.observability.svc.cluster.local, port: "5317"}
      static:
        hostnames:
          - ${env:SIDECAR_1_GRPC:-127.0.0.1:5317}
          - ${env:SIDECAR_2_GRPC:-127.0.0.1:5327}
    protocol:
      # Each sidecar has its own queue, so its traces wait for it while it restarts.
      # basic.yaml explains these settings.
      otlp:
        tls:
          insecure: true
        compression: none
        timeout: 30s
        retry_on_failure:
          initial_interval: 1s
          max_elapsed_time: 0
        sending_queue:
          num_consumers: 1
          sizer: bytes
          queue_size: 268435456
          batch:
            min_size: 1048576
            max_size: 3145728

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [load_balancing]
