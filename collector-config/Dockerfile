# The sidecar's image. From the top of the checkout:
#   docker build -f collector-config/Dockerfile -t otel-loopdetect:0.1.0 .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/loopdetect && /opt/loopdetect/bin/pip install --no-cache-dir .

FROM python:3.12-slim
COPY --from=build /opt/loopdetect /opt/loopdetect
ENV PATH="/opt/loopdetect/bin:$PATH" PYTHONUNBUFFERED=1
USER 10001:10001
EXPOSE 4317 4318
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4318/healthz')"]
ENTRYPOINT ["loopdetect"]
CMD ["serve", "--grpc", "0.0.0.0:4317", "--http", "0.0.0.0:4318"]
