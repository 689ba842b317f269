-- For wrk. Arguments: a file with one conversation's bodies, a line each; how its ids begin; and a
-- number for this run. Each conversation gets new ids, and every answer must be a tool call.

local calls, run, sent = {}, 0, 0
wrong = 0 -- Global, so that done() can read it from the thread.

function init(args)
   for body in io.lines(args[1]) do
      -- A request is cut at its ids once, so that making it anew is only a join.
      local pieces = {}
      for piece in (wrk.format("POST", nil, nil, body) .. args[2]):gmatch("(.-)" .. args[2]) do
         table.insert(pieces, piece)
      end
      table.insert(calls, pieces)
   end
   assert(#calls[#calls] > 1, "the last body has no id")
   run = tonumber(args[3])
end

function request()
   local pieces, conversation = calls[sent % #calls + 1], math.floor(sent / #calls)
   sent = sent + 1
   -- An id keeps its length, so Content-Length stays right.
   return table.concat(pieces, string.format("call_%07d%012d", run, conversation))
end

function response(status, headers, body)
   if status ~= 200 or not body:find('"finish_reason": ?"tool_calls"') then
      wrong = wrong + 1
   end
end

local threads = {}

function setup(thread)
   table.insert(threads, thread)
end

function done(summary)
   local errors = summary.errors
   print(string.format(
      '{"answers": %d, "seconds": %f, "wrong": %d, "broken": %d}',
      summary.requests,
      summary.duration / 1e6,
      threads[1]:get("wrong"),
      errors.connect + errors.read + errors.write
   ))
end
