# docker compose -f examples/sidecar/compose.yaml run --rm --build tests
services:
  llmstub:
    build: ../..
    environment:
      LLMSTUB_NAME: qa-f31-tool
    volumes:
      - ../../steps:/steps:ro
      - logs:/data

  tests:
    image: node:22-slim
    command: [node, --test, /tests/fetch.test.mjs]
    environment:
      LLMSTUB_URL: http://llmstub:8911
    volumes:
      - .:/tests:ro
    depends_on:
      llmstub:
        condition: service_healthy

volumes:
  logs:
