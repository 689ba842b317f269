description: A provider on a bad day. Four calls fail, each in another way, before one succeeds.
steps:
  - {error: rate_limit, retry_after: 0.01}
  - {error: overloaded, retry_after: 0.01}
  - fault: reset
  - {reply: This answer breaks off before it is complete., fault: cut}
  - finish: The fifth call got through.
