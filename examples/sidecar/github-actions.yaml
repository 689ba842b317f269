# Set the repository variable LLMSTUB_IMAGE to where you pushed the image.
name: tests
on: [push]

jobs:
  tests:
    runs-on: ubuntu-latest
    services:
      llmstub:
        image: ${{ vars.LLMSTUB_IMAGE }}
        ports: ["8911:8911"]
        env:
          LLMSTUB_STRICT: "1"
          LLMSTUB_STEP: |
            error:rate_limit
            reply:It worked the second time.
    env:
      LLMSTUB_URL: http://127.0.0.1:8911
    steps:
      - uses: actions/checkout@v4
      - run: node --test examples/sidecar/fetch.test.mjs
      - if: failure()
        run: curl -s "$LLMSTUB_URL/_llmstub/stubs/default/requests"
