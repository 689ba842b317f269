# Set the CI variable STUB_IMAGE to where you pushed the image.
tests:
  image: node:22-slim
  services:
    - name: $STUB_IMAGE
      alias: llmstub
      variables:
        LLMSTUB_STRICT: "1"
        LLMSTUB_SCRIPT: '["error:rate_limit", "reply:It worked the second time."]'
  variables:
    LLMSTUB_URL: http://llmstub:8911
  script:
    - node --test examples/sidecar/fetch.test.mjs
