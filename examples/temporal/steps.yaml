steps:
  - {tool: refund, args: {order: 7}}
  - reply: Your refund is on its way.
effects:
  refunds: {times: 1}
