-- Moving tickets between their states, and granting all who fit.

-- How many tickets one call may expire, withdraw, judge again or grant. The caller comes back for
-- the rest.
local steps_left = 100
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
  for name in names:gmatch('[^,]+') do
    out[name] = (out[name] or 0) + more
  end
end

local HAS_UNITS = { granted = true, held = true, revoked = true }

local function gained(before, after)
  return (after and 1 or 0) - (before and 1 or 0)
end

-- Every change of state goes through here, which keeps the indexes in step. No state is no ticket.
local function move(t, new)
  local old, old_place = t.state, place(t)
  local holders, waiters =
    gained(HAS_UNITS[old], HAS_UNITS[new]), gained(old == 'waiting', new == 'waiting')
  local units = holders * t.weight
  t.state, in_use, waiting = new, in_use + units, waiting + waiters
  -- A grant's token says whether it has reserved its costs.
  if old == 'granted' and t.is_reserved then budgets().reserve(t, -1) end
  if new == 'granted' and has_rates then budgets().reserve(t, 1) end
  if new == 'granted' or new == 'waiting' then
    t.token = new == 'granted' and has_rates and 1 or 0
  end
  t.is_reserved = new == 'granted' and has_rates
  if new then
    save(t)
  else
    call('HDEL', TICKETS, t.id)
    call('ZREM', LEASES, t.id)
    if t.slots ~= '' then count_out(t.slots, -1) end
    if barrier and t.number <= barrier[2] then barrier[3] = math.max(barrier[3] - 1, 0) end
  end
  refile(old_place, place(t))
  if t.key ~= '' then
    local r = record(t.key)
    r.units, r.members, keyed = r.units + units, r.members + holders + waiters, keyed + units
  end
  if waiters ~= 0 then renew_turn(t.key, t.priority, new == 'granted') end
  if waiters ~= 0 or waiting > 0 and (units ~= 0 or has_rates) and (t.key ~= '' or fair == 1) then
    rank(t.key)
  end
end

local function is_unanswered(t)
  return t.state == 'waiting' or t.state == 'granted'
end

local function count_refusal(reason)
  count('refused:' .. (reason:find('^above_') and 'too_large' or reason))
end

-- Refuses a waiter. Its ticket stays until its client has read why.
local function turn_away(t, reason)
  move(t, reason)
  count_refusal(reason)
  notify(t)
end

-- Whether a grant that has not been collected no longer fits. With rates, each is judged anew.
local function is_excess(t)
  return has_rates or closed == 1 or paused_until or in_use > limit or not key_allows(t.key, 0)
end

-- Takes back such grants, lowest priority and newest first, until the rest fit. Like the next three
-- functions, it returns whether the steps lasted.
local function withdraw()
  for _, member in
    ipairs(
      call('ZRANGE', INDEX, '(' .. withdrawing, '[G', 'BYLEX', 'REV', 'LIMIT', '0', steps_left + 1)
    )
  do
    local has_key_rules = per_key ~= UNLIMITED or key_count > 0
    if not (has_rates or has_key_rules or closed == 1 or paused_until or in_use > limit) then
      break
    end
    if steps_left == 0 then return false end
    steps_left, withdrawing = steps_left - 1, member
    local t = load(member:match('\t(.*)$'))
    if is_excess(t) then
      move(t, 'waiting')
      sweep = 'Q'
    end
  end
  withdrawing = false
  return true
end

-- Ends the leases that have run out.
local function expire()
  if now <= earliest then return true end
  local ids =
    call('ZRANGE', LEASES, '-inf', format('(%d', now), 'BYSCORE', 'LIMIT', '0', steps_left)
  for _, id in ipairs(ids) do
    local t = load(id) or error({ err = 'DAMAGED one of its leases has no ticket' })
    if is_unanswered(t) then count('cancelled') end
    move(t, nil)
  end
  steps_left = steps_left - #ids
  find_earliest()
  return steps_left > 0
end

-- After a change of settings, judges each waiter again.
local function sweep_queue()
  local ranked
  for _, member in
    ipairs(call('ZRANGE', INDEX, '[' .. sweep, '(R', 'BYLEX', 'LIMIT', '0', steps_left + 1))
  do
    sweep = member
    if steps_left == 0 then return false end
    steps_left = steps_left - 1
    local waiter = read_place(member)
    local reason = barred(waiter)
    if reason then
      turn_away(load(waiter.id), reason)
    elseif waiter.key ~= ranked then
      rank(waiter.key)
      ranked = waiter.key
    end
  end
  sweep = false
  return true
end

-- Lets the keys whose pauses have ended offer their waiters again.
local function resume()
  if not resuming or micros < resuming + 0 then return end
  for key, ends in key_pauses() do
    if waiting > 0 and resuming + 0 <= ends + 0 and ends + 0 <= micros then rank('=' .. key) end
  end
  find_resuming()
end

-- Lets the keys whose rates have room offer their waiters again.
local function replenish()
  if not (has_rates and waiting > 0 and budgets().has_key_rates) then return true end
  for _, member in
    ipairs(
      call(
        'ZRANGE',
        INDEX,
        '[W',
        format('(W%016d', micros + 1),
        'BYLEX',
        'LIMIT',
        '0',
        steps_left + 1
      )
    )
  do
    if steps_left == 0 then return false end
    steps_left = steps_left - 1
    rank(member:sub(18))
  end
  return true
end

-- If the front waiter lacks only the gate's budget, when that has room.
local front_room_at

-- Grants all who fit, in order.
local function settle()
  if withdrawing and not withdraw() or sweep and not sweep_queue() or not replenish() then
    return false
  end
  front_room_at = nil
  if barrier and recovering then
    -- The tickets that return are older than the declaration.
    raise_barrier(barrier[1])
  elseif barrier and barrier[3] == 0 then
    apply(call('HGET', GATE, 'deferred'), math.max(stamp + 1, micros))
    return settle()
  end
  while not recovering and (pinned or waiting > 0 and free() > 0) do
    local first = front()
    local pin = fair == 1 and first and first.id .. '\t' .. first.key
    local fits, scarce = first and first.weight <= free(), nil
    if fits then
      front_room_at, scarce = gate_shortage(first)
    end
    if not fits or front_room_at then
      if scarce then budgets().note_scarce(scarce, front_room_at) end
      -- This is `policy::stays_in_front`.
      pinned = (pin == pinned or free() > 0) and pin
      break
    end
    if steps_left == 0 then return false end
    steps_left, pinned = steps_left - 1, pin ~= pinned and pinned
    if key_shortage(first) then
      -- The last spare budget has gone to another key since this one was ranked.
      rank(first.key)
    else
      local t = load(first.id)
      move(t, 'granted')
      notify(t)
    end
  end
  return true
end

-- A waiter's client calls again when the earliest lease that it has heard of ends. If a shorter
-- lease has begun since, its holder could die unnoticed. So whoever is next to go is told to call
-- now.
local function tell_front()
  local first = front()
  if first and (first.id ~= told or is_shortened) then notify(first) end
  told = first and first.id or '-'
end

-- Any call grants whoever has only waited for the time, so a few of the clients that wait are told
-- to call then. If they have all died, the others' renewals do it. Returns that time.
local function set_timers()
  local old, count = timers or '', 0
  local key = has_rates and waiting > 0 and budgets().has_key_rates and first_in('W', 'X')
  local due = math.min(
    tonumber(resuming) or NEVER,
    front_room_at or NEVER,
    key and key:sub(2, 17) + 0 or NEVER
  )
  timers = due < NEVER and waiting > 0 and format('%d ', due)
  if not timers then return NEVER end
  for _, member in ipairs(call('ZRANGE', INDEX, '[Q', '(R', 'BYLEX', 'LIMIT', '0', '16')) do
    local waiter = read_place(member)
    local client = ' ' .. waiter.id:match('^(.*):') .. ' '
    if count < 3 and not timers:find(client, 1, true) then
      timers, count = timers .. client:sub(2), count + 1
      if not old:find(client, 1, true) or old:match('%d+') + 0 > due then notify(waiter) end
    end
  end
  return due
end
