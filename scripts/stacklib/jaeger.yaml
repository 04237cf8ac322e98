# Jaeger on loopback. With no batching and storage on disk, what it has acknowledged
# survives a restart.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC}

exporters:
  jaeger_storage_exporter:
    trace_storage: disk

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories:
            keys: ${env:DATA}
            values: ${env:DATA}
  jaeger_query:
    storage:
      traces: disk
    http:
      endpoint: ${env:QUERY_HTTP}
    grpc:
      endpoint: ${env:QUERY_GRPC}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
