steps:
  - {tool: pay, args: {invoice: inv_7, cents: 500}}
  - reply: The invoice is paid.
effects:
  pay: {times: 1}
