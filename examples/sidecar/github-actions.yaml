# Set the repository variable LLMSTUB_IMAGE to where you pushed the image, and the secret STUB_TOKEN
# to any random word. Through a published port, the control routes need a token.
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
          LLMSTUB_TOKEN: ${{ secrets.STUB_TOKEN }}
          LLMSTUB_STEP: |
            error:rate_limit
            reply:It worked the second time.
    env:
      LLMSTUB_URL: http://127.0.0.1:8911
      LLMSTUB_TOKEN: ${{ secrets.STUB_TOKEN }}
    steps:
      - uses: actions/checkout@v4
      - run: node --test examples/sidecar/fetch.test.mjs
      - if: failure()
        run: >-
          curl -sS --fail-with-body -H "authorization: Bearer $LLMSTUB_TOKEN"
          "$LLMSTUB_URL/_llmstub/stubs/default/requests"
