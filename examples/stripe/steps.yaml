steps:
  - {tool: refund, args: {charge: ch_1, amount: 500}}
  - reply: I have refunded 5 dollars.
effects:
  # These answer for Stripe. With a service behind llmstub, only `times` is used.
  GET v1/refunds: {body: {object: list, data: []}}
  v1/refunds: {body: {object: refund, id: re_1, status: succeeded}, times: 1}
