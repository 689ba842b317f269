# Any Debian-like base with Python 3.11 or later and its venv module will do.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md LICENSE /src/
COPY llmstub /src/llmstub
COPY steps /src/steps
RUN python3 -m venv /opt/llmstub && /opt/llmstub/bin/pip install --no-cache-dir /src

FROM ${BASE}
COPY --from=build /opt/llmstub /opt/llmstub
# Group 0 may write too, for clusters that choose the user themselves.
RUN install -d -o 10001 -g 0 -m 775 /data && install -d /steps
ENV PATH=/opt/llmstub/bin:$PATH \
    LLMSTUB_HOST=0.0.0.0 \
    LLMSTUB_DIR=/data \
    LLMSTUB_STEPS_DIR=/steps \
    LLMSTUB_RESUME=1
USER 10001
VOLUME /data
EXPOSE 8911
HEALTHCHECK --interval=2s --timeout=5s --start-period=10s --retries=5 CMD ["python", "-c", "\
import http.client, os, sys; \
port = os.environ.get('LLMSTUB_PORT', ''); \
client = http.client.HTTPConnection('127.0.0.1', int(port) if port.isdigit() else 8911); \
client.request('GET', '/_llmstub/health'); \
sys.exit(client.getresponse().status != 200)"]
ENTRYPOINT ["llmstub"]
CMD ["serve"]
