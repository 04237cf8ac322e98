# agents -> this Collector -> loopdetect serve -> your backend
#
#   loopdetect serve --grpc 127.0.0.1:5317 --http 127.0.0.1:5318 --forward grpc://BACKEND:4317

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-127.0.0.1:4317}
        # Spans that hold prompts soon pass the default of 4 MiB a request.
        max_recv_msg_size_mib: 20
      http:
        endpoint: ${env:COLLECTOR_HTTP:-127.0.0.1:4318}

exporters:
  otlp_grpc/loopdetect:
    endpoint: ${env:SIDECAR_GRPC:-127.0.0.1:5317}
    tls:
      insecure: true
    compression: none
    # The sidecar answers only once the backend has.
    timeout: 30s
    retry_on_failure:
      initial_interval: 1s
      # The default gives up, and drops the spans, after five minutes.
      max_elapsed_time: 0
    sending_queue:
      # Keeps batches in order. A root span that overtook its loop would miss its summary.
      num_consumers: 1
      sizer: bytes
      queue_size: 268435456 # 256 MiB; beyond it, senders are told to retry
      batch:
        min_size: 1048576
        # Leaves room for annotations under the 4 MiB that most gRPC backends accept.
        max_size: 3145728

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlp_grpc/loopdetect]
