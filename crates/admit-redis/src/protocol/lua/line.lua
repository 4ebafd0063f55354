-- Moving tickets between their states, and granting all who fit.

-- How many tickets one call may expire, withdraw, judge again or grant. The caller comes back for the rest.
local budget = 100
-- For each client, its tickets that have news.
local news = {}

local function notify(t)
  local client, serial = t.id:match('^(.*):(.*)$')
  news[client] = news[client] and news[client] .. ' ' .. serial or serial
end

-- How often each name of a slot is out, once the field `out` has been read.
local out

local function count_out(names, more)
  if not out then
    out = {}
    count_out(call('HGET', GATE, 'out') or '', 1)
  end
  for name in names:gmatch('[^,]+') do out[name] = (out[name] or 0) + more end
end

local HAS_UNITS = { granted = true, held = true, revoked = true }

local function gained(before, after)
  return (after and 1 or 0) - (before and 1 or 0)
end

-- Every change of state goes through here, which keeps the indexes in step. No state is no ticket.
local function move(t, state)
  local old, had_tickets = t.state, tickets > 0
  local units, places = t.weight * gained(HAS_UNITS[old], HAS_UNITS[state]), gained(old == 'waiting', state == 'waiting')
  t.state, in_use, waiting, tickets = state, in_use + units, waiting + places, tickets + gained(old, state)
  if is_upgraded and t.key == '' then
    keyless = keyless + t.weight * gained(t.is_in_format_2 and HAS_UNITS[old], HAS_UNITS[state])
  end
  if t.slots ~= '' and not state then count_out(t.slots, -1) end
  present = present + 2 * gained(had_tickets, tickets > 0)
  if state then
    save(t)
  else
    call('HDEL', TICKETS, t.id)
    call('ZREM', LEASES, t.id)
  end
  if places < 0 then index('ZREM', LINE, place(t)) end
  if places > 0 then index('ZADD', LINE, '0', place(t)) end
  if old == 'granted' then index('ZREM', GRANTED, t.id) end
  if state == 'granted' then index('ZADD', GRANTED, score(t.priority, t.number), t.id) end
  local changes_key = t.key ~= '' and (units ~= 0 or places ~= 0)
  if changes_key then add_usage(t.key, units, places + gained(HAS_UNITS[old], HAS_UNITS[state])) end
  if places ~= 0 or (waiting > 0 and (changes_key or fair == 1 and units ~= 0)) then
    rank(t.key, state == 'granted' and 'served' or not old and state == 'waiting' and 'joined')
  end
end

local function is_unanswered(t)
  return t.state == 'waiting' or t.state == 'granted'
end

local function count_refusal(reason)
  count('refused:' .. (reason == 'above_cap' and 'too_large' or reason))
end

-- Whether a grant that has not been collected no longer fits.
local function is_excess(t)
  return closed == 1 or in_use > limit or not fits_cap(t.key, 0)
end

-- Takes back such grants, lowest priority and newest first, until the rest fit. Returns whether the budget lasted.
local function withdraw()
  for _, id in ipairs(call('ZRANGE', GRANTED, '(' .. withdrawing, '-inf', 'BYSCORE', 'REV', 'LIMIT', '0', budget + 1)) do
    if closed == 0 and in_use <= limit and per_key == UNLIMITED and key_count == 0 then break end
    if budget == 0 then return false end
    budget = budget - 1
    local t = load(id)
    withdrawing = score(t.priority, t.number)
    if is_excess(t) then
      move(t, 'waiting')
      -- It must be judged again, and an older client may have finished the last sweep meanwhile.
      sweep = '-'
    end
  end
  withdrawing = false
  return true
end

-- Ends the leases that have run out. Returns whether the budget lasted.
local function expire()
  if now <= earliest then return true end
  local ids = call('ZRANGE', LEASES, '-inf', format('(%d', now), 'BYSCORE', 'LIMIT', '0', budget)
  for _, id in ipairs(ids) do
    local t = load(id) or error({ err = 'DAMAGED one of its leases has no ticket' })
    if is_unanswered(t) then count('cancelled') end
    move(t, nil)
  end
  budget = budget - #ids
  find_earliest()
  return budget > 0
end

-- After a change of settings, judges each waiter again. `sweep` is how far that has come.
local function sweep_line()
  local members = call('ZRANGE', LINE, sweep, '+', 'BYLEX', 'LIMIT', '0', budget + 1)
  local ranked
  for _, member in ipairs(members) do
    if budget == 0 then
      sweep = '[' .. member
      return false
    end
    budget = budget - 1
    local key, _, weight, id = read_place(member)
    local reason = barred(key, weight)
    if reason then
      local t = load(id)
      move(t, reason)
      count_refusal(reason)
      notify(t)
    elseif key ~= ranked then
      rank(key)
      ranked = key
    end
  end
  sweep = ''
  return true
end

-- Grants all who fit, in order. Returns whether the budget lasted.
local function settle()
  if withdrawing and not withdraw() then return false end
  if sweep ~= '' and not sweep_line() then return false end
  if counting then
    -- Format 1 has no count of the units that have no key. Writing such a ticket again counts it.
    local page = call('HSCAN', TICKETS, counting, 'COUNT', '100')
    for n = 1, #page[2], 2 do
      local t = load(page[2][n])
      if t.key == '' and HAS_UNITS[t.state] and not t.is_in_format_2 then move(t, t.state) end
    end
    counting = page[1] ~= '0' and page[1]
    if counting then return false end
    rank('')
  end
  while not recovering and (pinned or waiting > 0 and in_use < limit) do
    local key, weight, id = front()
    local pin = fair == 1 and key and id .. '\t' .. key or false
    if not key or weight > limit - in_use then
      pinned = (in_use < limit or pin == pinned) and pin
      break
    end
    if budget == 0 then return false end
    budget, pinned = budget - 1, pin ~= pinned and pinned
    local t = load(id)
    move(t, 'granted')
    notify(t)
  end
  return true
end

-- A waiter's client calls again when the earliest lease that it has heard of ends. If a shorter lease
-- has begun since, its holder could die unnoticed. So whoever is next to go is told to call now.
local function tell_front()
  local _, _, id = front()
  if id and (id ~= told or is_shortened) then notify({ id = id }) end
  told = id or '-'
end

