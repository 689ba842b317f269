# Set the CI variable STUB_IMAGE to where you pushed the image, and STUB_TOKEN to any random word.
# From another container, the control routes need a token.
tests:
  image: node:22-slim
  services:
    - name: $STUB_IMAGE
      alias: llmstub
      variables:
        LLMSTUB_TOKEN: $STUB_TOKEN
        LLMSTUB_SCRIPT: '["error:rate_limit", "reply:It worked the second time."]'
  variables:
    LLMSTUB_URL: http://llmstub:8911
    LLMSTUB_TOKEN: $STUB_TOKEN
  script:
    - node --test examples/sidecar/fetch.test.mjs
