-- Sends a body with a new serial number each time, and counts the replies that are not successes.
-- Arguments: the body before the number, the body after it, and text that a success contains.
local threads = {}
local before, after, proof
-- No round repeats a call of an earlier one, which the gateway would hold.
local serial = os.time() % 100000 * 1000000
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  before, after, proof = args[1], args[2], args[3]
end

function request()
  serial = serial + 1
  return wrk.format("POST", nil, nil, before .. serial .. after)
end

function response(status, _, body)
  -- The proof is near the end, and wrk shares its core with the server.
  if status ~= 200 or not body:find(proof, -2048, true) then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout + threads[1]:get("wrong")
  print(string.format(
    '{"requests":%d,"failed":%d,"duration_us":%d,"p50_us":%d,"p99_us":%d}',
    summary.requests, failed, summary.duration, latency:percentile(50), latency:percentile(99)))
end
