-- For wrk. Arguments: a file with the body, the id in it to replace, and a number for this run.
-- Every request gets a new tool-call id, and every answer must be a tool call.

local pieces, run, sent = {}, 0, 0
wrong = 0 -- Global, so that done() can read it from the thread.

function init(args)
   local body = assert(io.open(args[1], "rb")):read("*a")
   local headers = { ["content-type"] = "application/json" }
   -- The request is cut at the id once, so that making the next one is only a join.
   for piece in (wrk.format("POST", nil, headers, body) .. args[2]):gmatch("(.-)" .. args[2]) do
      table.insert(pieces, piece)
   end
   assert(#pieces > 1, "the body does not have the id")
   run = tonumber(args[3])
end

function request()
   sent = sent + 1
   -- The id is as long as the one that it replaces, so Content-Length stays right.
   return table.concat(pieces, string.format("call_%012d%012d", run, sent))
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
