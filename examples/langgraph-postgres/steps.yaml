steps:
  - {tool: refund, args: {order: 7}}
  - reply: Your refund is on its way.
  - reply: It takes three days.
