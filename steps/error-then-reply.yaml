description: One rate limit, then an answer. An SDK's retry is a call too, and takes the second step.
steps:
  - error: rate_limit
    retry_after: 0.01
  - reply: It worked the second time.
