-- The totals, the `counts`, some tickets, and no budgets. `what` is `counts` for none, `few` for
-- all unless they are many, or a cursor.
local function reading(what, counts)
  local page, size = { '0', {} }, what ~= 'counts' and call('HLEN', TICKETS) - 1
  if what == 'few' and size <= 200 or what == '0' and size <= 1000 then
    page[2] = call('HGETALL', TICKETS)
  elseif tonumber(what) then
    page = call('HSCAN', TICKETS, what, 'COUNT', '1000')
  end
  local names, totals = { 'queued', 'cancelled' }, {}
  for reason in
    ('closed too_large cost_missing no_time paused rate_limited full key_full queue_full timed_out'):gmatch(
      '%S+'
    )
  do
    names[#names + 1] = 'refused:' .. reason
  end
  for n, value in ipairs(call('HMGET', GATE, unpack(names))) do
    totals[2 * n - 1], totals[2 * n] = names[n], tonumber(value) or 0
  end
  return { totals, counts, page, { 0, {} } }
end
