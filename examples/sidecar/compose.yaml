# docker compose -f examples/sidecar/compose.yaml up --build --exit-code-from tests
services:
  llmstub:
    build: ../..
    environment:
      # Another container needs a token for the control routes. Set your own if you publish the port.
      LLMSTUB_TOKEN: ${STUB_TOKEN:-unpublished}
      # The volume keeps the last run's log, and each run must begin at the first step.
      LLMSTUB_FRESH: "1"
      LLMSTUB_STEP: |
        error:rate_limit
        reply:It worked the second time.
    volumes:
      - logs:/data

  tests:
    image: node:22-slim
    working_dir: /tests
    command: [node, --test, fetch.test.mjs]
    environment:
      LLMSTUB_URL: http://llmstub:8911
      LLMSTUB_TOKEN: ${STUB_TOKEN:-unpublished}
    volumes:
      - .:/tests:ro
    depends_on:
      llmstub:
        condition: service_healthy

volumes:
  logs:
