# Keeps every looping trace, and 5% of the rest.
#
# agents -> this Collector -> loopdetect serve -> this Collector again (sampling) -> your backend
#
#   loopdetect serve --grpc 127.0.0.1:5317 --http 127.0.0.1:5318 --forward grpc://127.0.0.1:6317

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC:-127.0.0.1:4317}
        max_recv_msg_size_mib: 20
      http:
        endpoint: ${env:COLLECTOR_HTTP:-127.0.0.1:4318}
  otlp/annotated:
    protocols:
      grpc:
        endpoint: ${env:ANNOTATED_GRPC:-127.0.0.1:6317}
        max_recv_msg_size_mib: 20

processors:
  tail_sampling:
    # Releases a trace as soon as it is flagged, while the loop is still running.
    sampling_strategy: span-ingest
    # Counted from a trace's first span. A loop found later loses the spans held until then,
    # so keep this above your longest run. The default is 30 s.
    decision_wait: 30m
    # At least the new traces a second x decision_wait: here, 55 a second.
    num_traces: 100000
    decision_cache:
      # So that the rest of a long loop follows its beginning.
      sampled_cache_size: 500000
      # Remembering drops would lose the whole of a loop that is found after decision_wait.
      non_sampled_cache_size: 0
    policies:
      - name: loops
        type: boolean_attribute
        boolean_attribute:
          key: loopdetect.detected
          value: true
      - name: share-of-the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: 5

exporters:
  # basic.yaml explains these settings.
  otlp_grpc/loopdetect: &exporter
    endpoint: ${env:SIDECAR_GRPC:-127.0.0.1:5317}
    tls:
      insecure: true
    compression: none
    timeout: 30s
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0
    sending_queue: &queue
      num_consumers: 1
      sizer: bytes
      queue_size: 268435456
      batch:
        min_size: 1048576
        max_size: 3145728
  otlp_grpc/backend:
    <<: *exporter
    endpoint: ${env:BACKEND_GRPC:-127.0.0.1:14317}
    compression: gzip
    sending_queue:
      <<: *queue
      # The sampler cannot retry: it would drop what a full queue refuses.
      block_on_overflow: true

service:
  pipelines:
    traces/detect:
      receivers: [otlp]
      exporters: [otlp_grpc/loopdetect]
    traces/sample:
      receivers: [otlp/annotated]
      processors: [tail_sampling]
      exporters: [otlp_grpc/backend]
