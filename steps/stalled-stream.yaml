description: An answer that stops after three pieces and never ends. Only a read timeout gets past it.
steps:
  - {reply: The answer begins well and then goes quiet., hang: 3600, after: 3}
  - finish: The retry was answered.
