-- What a client may ask, and the script's body.
--
-- An operation on a ticket says what the ticket should be, so sending it twice does no harm. Calls
-- are pipelined, so every operation gets an answer at once, even if the script has work left.

-- Whether the script has no work left. If it has, an operation that depends on that is answered
-- AGAIN.
local settled = true
local AGAIN, DONE, NOT_DONE = 'again 0 0', 'done 1 0', 'done 0 0'

local expires = now + ARGV[1]

-- While the gate recovers, a ticket gets back the number that it had. Otherwise it has none until
-- it is stored.
local function number(t)
  if not t.state and not (recovering and t.number > 0) then t.number = last_ticket + 1 end
  last_ticket = math.max(last_ticket, t.number)
end

local function answer(t)
  return format('%s %d %d', t.state, t.number, t.token) .. (t.slots == '' and '' or ' ' .. t.slots)
end

-- When the pauses that hold up a request end.
local function pause_of(t)
  return math.max(tonumber(paused_until) or 0, (select(3, rule_of(t.key))))
end

-- Whether a rate holds up a request, or a waiter that it may not pass.
local function is_rate_limited(t)
  if not has_rates then return false end
  local first, leader = ahead_of(t), front_room_at and front()
  return gate_shortage(t)
    or key_shortage(t)
    or first and key_shortage(first)
    or leader and leader.priority >= t.priority
end

local function refuse(t, reason, capped)
  local ends = (reason == 'paused' or reason == 'rate_limited' or reason == 'timed_out')
    and pause_of(t)
  if ends and is_rate_limited(t) then
    ends = math.max(ends, micros + 1, gate_shortage(t) or 0, key_shortage(t) or 0)
  end
  if t.state then move(t, nil) end
  count_refusal(reason)
  local wait = ends and micros < ends and ends < NEVER and format(' %d', ends - micros)
  return reason .. (capped and ' 0 1' or ' 0 0') .. (wait or '')
end

local function admit(t)
  if has_rates then t.receipt = budgets().charge(t) end
  -- By the clock, so that tokens still rise after the last one has been forgotten.
  last_token = math.max(last_token + 1, micros)
  t.token, t.since = last_token, now
  if slot_count > 0 then
    -- There are enough: holders have at most one name for each unit, and the limit is at most the
    -- list's length.
    count_out('', 0)
    -- This is `scope::choose_slots`.
    local seen, first, ranked, index = {}, {}, {}, 0
    for name in setting('slots'):gmatch('[^,]+') do
      index = index + 1
      local repeats = (seen[name] or 0) - (out[name] or 0)
      seen[name], first[name] = (seen[name] or 0) + 1, first[name] or index
      if repeats >= 0 then
        ranked[#ranked + 1] = format('%04d%04d%04d', repeats, out[name] or 0, first[name]) .. name
      end
    end
    table.sort(ranked)
    local names = {}
    for n = 1, math.min(t.weight, #ranked) do
      names[n] = ranked[n]:sub(13)
    end
    t.slots = table.concat(names, ',')
    count_out(t.slots, 1)
  end
  number(t)
  move(t, 'held')
  admitted = admitted + 1
end

-- Puts an arrival in the queue. Returns its refusal, if the queue is full and has nobody better to
-- refuse.
local function join(t)
  number(t)
  move(t, 'waiting')
  if waiting > max_waiting then
    local victim = load(last_to_keep().id)
    if victim.id == t.id then return refuse(t, 'queue_full', is_capped(t)) end
    -- A refusal's last number says whether the key's cap was in the way.
    victim.token = is_capped(victim) and 1 or 0
    turn_away(victim, 'queue_full')
  end
  count('queued')
end

-- Whether the caller knows the settings of a gate that was lost, and has yet to merge them into
-- this one.
local knows_lost_gate

-- Stores the settings `text`, unless they have changed since the caller read them. Returns an
-- answer if not.
local function replace(read_at, text)
  if read_at + 0 ~= stamp then return 'stale 0 0' end
  -- The last change must reach every waiter first, or an open could undo a close.
  if text ~= '' and (withdrawing or sweep) then return AGAIN end
  if text ~= '' then apply(text, math.max(stamp + 1, micros)) end
end

-- Each returns its answer, and then true if it cannot have made room for a waiter.
local operations = {}

-- Arrives, keeps a place, or collects a grant. The mode is `wait`; `now`; `last`, when the wait is
-- over; or `late`, when a permit would be of no use.
function operations.ask(words)
  local id, old_number, mode, description, read_at, declared =
    words:match('^([^\t]+)\t(%d+)\t(%l+)\t([^\n]*)\n?(%d*)\n?(.*)$')
  local t = load(id)
  local is_new = not t
  if is_new then
    if recovering and old_number == '0' or knows_lost_gate then return 'recovering 0 0', true end
    if read_at ~= '' and not recovering then
      local obstacle = replace(read_at, declared)
      if obstacle then return obstacle end
      settled = settle()
    end
    t = ticket(id, old_number, description, '')
    local reason = barred(t) or (mode == 'late' and 'no_time')
    if reason then return refuse(t, reason), true end
    local capped, full = is_capped(t), t.weight > free() or gate_shortage(t)
    if not full and waiting > 0 then
      full = (front() or { priority = -1 }).priority >= t.priority
    end
    if not (capped or full or recovering) and (settled or waiting == 0) then
      admit(t)
    elseif not settled and (mode ~= 'wait' or waiting >= max_waiting) then
      return AGAIN
    elseif mode ~= 'wait' then
      reason = mode == 'last' and 'timed_out'
        or micros < pause_of(t) and 'paused'
        or is_rate_limited(t) and 'rate_limited'
        or full and 'full'
        or 'key_full'
      return refuse(t, reason, capped), true
    else
      reason = join(t)
      if reason then return reason end
    end
  elseif
    not settled
    and (
      t.state == 'waiting' and mode ~= 'wait'
      or t.state == 'granted' and withdrawing and is_excess(t)
    )
  then
    lease(id, expires)
    return AGAIN
  elseif t.state == 'waiting' and mode ~= 'wait' then
    return refuse(t, 'timed_out', is_capped(t))
  elseif t.state == 'granted' then
    if mode == 'late' then return refuse(t, 'no_time') end
    admit(t)
  end
  if t.state ~= 'revoked' then lease(id, expires) end
  -- An arrival can get ahead of a waiter, and so stop it holding up others.
  return answer(t), not (is_new or has_rates and t.state == 'held')
end

-- `promised` is when the holder was last told that its lease ends.
function operations.renew(words)
  local id, old_number, promised, slots, description =
    words:match('^([^\t]+)\t(%d+)\t(%d+)\t([^\t]*)\t(.*)$')
  local t = load(id)
  if (not t or t.state ~= 'held' and t.state ~= 'revoked') and now < promised + 0 then
    -- The server has forgotten a live holder. It may go on if nobody can have been given its units.
    -- Otherwise its lease is lost, but counts while its work stops.
    t = t or ticket(id, old_number, description, '')
    -- Its handle puts back what it was charged, and nothing of that is given back.
    t.slots, t.receipt = slots, t.costs:gsub('=', '=0=')
    count_out(slots, 1)
    number(t)
    move(t, recovering and 'held' or 'revoked')
    lease(id, promised + 0)
    withdrawing = 'H'
  end
  if not t or t.state ~= 'held' then return 'revoked 0 0' end
  lease(id, expires)
  return answer(t), true
end

-- `ending` is `released`; or, for a request that never got its permit, `cancelled` or a reason.
function operations.leave(words)
  local id, ending = words:match('^([^\t]+)\t(.*)$')
  local t = load(id)
  if not t then return NOT_DONE end
  if ending ~= 'released' and t.state == 'held' then
    admitted = math.max(admitted - 1, 0)
    if has_rates then budgets().cancel(t) end
  end
  if ending ~= 'released' and (t.state == 'held' or is_unanswered(t)) then
    if ending == 'cancelled' then
      count(ending)
    else
      count_refusal(ending)
    end
  end
  move(t, nil)
  return DONE
end

-- A holder's units stay taken until it has let go or its lease has ended.
function operations.evict(id)
  local t = load(id)
  if not t or not (HAS_UNITS[t.state] or t.state == 'waiting') then return NOT_DONE end
  if is_unanswered(t) then count('cancelled') end
  move(t, is_unanswered(t) and 'evicted' or 'revoked')
  notify(t)
  return DONE
end

function operations.settle(words)
  local id, unit, cost, excess, key = words:match('^([^\t]+)\t([^\t]+)\t(%d+)\t(%d+)\t(.*)$')
  local t = load(id)
  if not t and excess ~= '0' then
    -- Its lease has ended, and with it the receipt.
    budgets().settle({ key = key, receipt = '' }, unit, excess + 0)
    if waiting > 0 then rank(key) end
  end
  if not t or t.state ~= 'held' and t.state ~= 'revoked' then return NOT_DONE end
  budgets().settle(t, unit, cost + 0)
  save(t)
  if waiting > 0 then rank(t.key) end
  return DONE
end

function operations.spent(words)
  local key, lines = words:match('^([^\t]*)\t(.*)$')
  budgets().put_back(key, lines)
  if waiting > 0 then rank(key) end
  return DONE
end

function operations.set(words)
  return replace(words:match('^(%d+)\t(.*)$')) or DONE
end

function operations.read(what)
  if not settled then return AGAIN end
  save_records()
  local all, keys = reading(what, { in_use, waiting, call('HLEN', USAGE) - 1, admitted }), {}
  for n = 2, has_rates and math.min(#all[3][2], 400) or 0, 2 do
    keys[all[3][2][n]:match('^waiting\t%d+\t%d+\t%d+\t\t\t%d+\t%d\t([^\t]*)') or ''] = true
  end
  if has_rates then all[4] = budgets().show(keys) end
  return all, true
end

-- Nothing rolls back, so whatever can be checked is checked before the first write.
local known, caller = tonumber(ARGV[2]), ARGV[3]:match('^%x+')
local recovery, offered = ARGV[3]:match('^[^\n]+\n(%d+)\n(.*)$')
local is_new = not version and call('EXISTS', GATE) == 0
if is_new then
  if not recovery then return redis.error_reply('NOGATE none') end
elseif version == '1' or version == '2' then
  return redis.error_reply('OLDER ' .. version)
elseif version ~= '3' or not load_state() then
  if (tonumber(version) or 0) > 3 then return redis.error_reply('NEWER ' .. version) end
  return redis.error_reply('DAMAGED its settings cannot be read')
end
-- A builder's settings have the stamp 0, so they only create a gate.
local restores = recovery and known > stamp
if restores and offered == '' then return redis.error_reply('NOSETTINGS send them') end
if known ~= stamp and not restores then settings() end
if is_new and known == 0 then
  -- The builder did not know the time. If an earlier gate was removed, nothing of it may be merged.
  created, offered = micros, offered:gsub('\n@1\t', format('\n@%d\t', micros))
  local removed = redis.pcall('HGET', USAGE, 'removed')
  if type(removed) == 'string' then
    offered = offered:gsub('\n@0\tmerged', '\n@' .. removed .. '\tmerged')
  end
end
knows_lost_gate = recovery and 0 < known and known < created
if is_new or call('EXISTS', unpack(KEYS, 2)) < #KEYS - 1 then
  -- If the server has evicted a key, what is left cannot be trusted, so it goes too.
  reset_keys()
  out = {}
  if recovery and recovery ~= '0' and known > 0 then recovering = format('%d', now + recovery) end
end
-- A connection's first call says which run of the server it has reached. After a restart or a
-- failover, the gate may be there and still lack its latest writes.
local run, wait_for_tickets = ARGV[3]:match('^%x+ (%x+) (%d+)')
local last_run = run and call('HGET', GATE, 'run')
if run and run ~= last_run then call('HSET', GATE, 'run', run) end
if last_run and run ~= last_run and epoch ~= micros then
  epoch = micros
  call('HSET', GATE, 'kept_until', format('%d', last_clock))
  if wait_for_tickets ~= '0' then recovering = format('%d', now + wait_for_tickets) end
end
if restores then apply(offered, known > 0 and known or micros) end

local had_waiters, has_caught_up = waiting > 0, false
local function catch_up()
  if has_caught_up then return end
  resume()
  if budget_count > 0 then budgets().forget(2 * #ARGV) end
  has_caught_up, settled = true, expire() and settle()
end
for n = #reply + 3, #ARGV do
  local verb, words = ARGV[n]:match('^(%l+)\t(.*)$')
  -- Renewals lead a call, and come before all other work. A lease that is renewed late has still
  -- counted all along, and its holder judges by its own clock whether it was in time.
  if verb ~= 'renew' then catch_up() end
  local its_answer, makes_no_room = operations[verb](words)
  reply[n - 2] = its_answer
  if has_caught_up and settled and not makes_no_room then settled = settle() end
end
catch_up()
if waiting > 0 then
  -- Waiters look again when the earliest lease ends, so for them it must be exact.
  find_earliest()
  if told or is_shortened and had_waiters then tell_front() end
else
  told = false
end
local due = set_timers()
if budget_module then budget_module.save() end
save_state()
if out then
  local names = {}
  for name, times in pairs(out) do
    names[#names + 1] = (name .. ','):rep(times)
  end
  table.sort(names)
  call('HSET', GATE, 'out', table.concat(names))
end

-- Last, and in a way that cannot fail the script: a message is only a hint.
for client, serials in pairs(news) do
  redis.pcall('SPUBLISH', GATE:sub(1, -5) .. 'wake:' .. client, serials)
end
local has_timer = timers and timers:find(' ' .. caller .. ' ', 1, true)
local next_change = math.min(earliest + 1, tonumber(recovering) or NEVER)
-- It is in microseconds from now, so that a paced gate loses little between two admissions.
local wait = math.max(
  math.min(math.min(next_change - now, 2 ^ 40) * 1000, has_timer and due - micros or NEVER),
  0
)
reply[1] = format('%d %d %d 3 %d %d', micros, wait, settled and 1 or 0, epoch, stamp)
if known == stamp then return reply end
local takes_changes = ARGV[3]:find('^%x+%+') and created <= known and known < stamp
reply[1] = reply[1] .. ' ' .. (takes_changes and key_count > 16 and changes(known) or settings())
return reply
