-- What a client may ask, and the script's body.
--
-- An operation on a ticket says what the ticket should be, so sending it twice does no harm. Calls are
-- pipelined, so every operation gets an answer at once, even if the script has work left.

-- Whether the script has no work left. If it has, an operation that depends on that is answered AGAIN.
local settled = true
-- The answer to new requests and changes, while an older client keeps format 2 from being restored.
local obstacle
-- How many tickets a glance has at most.
local FEW = 200

local expires = now + ARGV[1]

-- While the gate recovers, a ticket gets back the number that it had. Otherwise it has none until it is stored.
local function new_ticket(id, old_number, weight, key, note, priority)
  return { id = id, number = recovering and old_number + 0 or 0, weight = weight + 0, since = now, token = 0,
    key = key, note = note, priority = priority, slots = '' }
end

local function number(t)
  if t.number == 0 then t.number = last_ticket + 1 end
  last_ticket = math.max(last_ticket, t.number)
end

local function answer(t)
  return format('%s %d %d', t.state, t.number, t.token) .. (t.slots == '' and '' or ' ' .. t.slots)
end

local function refuse(t, reason, capped)
  if t.state then move(t, nil) end
  count_refusal(reason)
  return reason .. (capped and ' 0 1' or ' 0 0')
end

local function admit(t)
  -- By the clock, so that tokens still rise after the last one has been forgotten.
  last_token = math.max(last_token + 1, micros)
  t.token, t.since = last_token, now
  if slot_count > 0 then
    -- There are enough: holders have at most one name for each unit, and the limit is at most the list's length.
    count_out('', 0)
    local seen, names = {}, {}
    for name in call('HGET', GATE, 'slots'):gmatch('[^,]+') do
      seen[name] = (seen[name] or 0) + 1
      if seen[name] > (out[name] or 0) then names[#names + 1] = name end
      if #names == t.weight then break end
    end
    t.slots = table.concat(names, ',')
    count_out(t.slots, 1)
  end
  number(t)
  move(t, 'held')
  admitted = admitted + 1
end

-- Puts an arrival in line. Returns its refusal, if the line is full and has nobody better to refuse.
local function join(t)
  number(t)
  move(t, 'waiting')
  if waiting > max_waiting then
    local key = call('ZRANGE', SHED, '-1', '-1')[1]:match('^%d*(.*)$')
    local last = call('ZRANGE', LINE, '(' .. key .. '\n', '[' .. key .. '\t', 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
    local victim = load((select(4, read_place(last))))
    if victim.id == t.id then return refuse(t, 'queue_full', is_capped(t)) end
    -- A refusal's last number says whether the key's cap was in the way.
    victim.token = is_capped(victim) and 1 or 0
    move(victim, 'queue_full')
    count_refusal('queue_full')
    notify(victim)
  end
  count('queued')
end

-- Each returns its answer, and then true if it cannot have made room for a waiter.
local operations = {}

-- Arrives, keeps a place, or collects a grant. The mode is `wait`; `now`; `last`, when the wait is
-- over; or `late`, when a permit would be of no use. A priority other than the normal one follows it.
function operations.ask(words)
  local id, old_number, mode, priority, weight, key, note =
    words:match('^([^\t]+)\t(%d+)\t(%l+)([0-3]?)\t(%d+)\t([^\t]*)\t(.*)$')
  local t = load(id)
  local is_new = not t
  if is_new then
    if obstacle then return obstacle end
    if recovering and old_number == '0' then return 'recovering 0 0', true end
    if priority ~= '' and not is_upgraded and not call('HGET', GATE, 'mixed') then
      if not settled then return AGAIN end
      settings().set('upgrade now')
      settled = settle()
    end
    t = new_ticket(id, old_number, weight, key, note, is_upgraded and tonumber(priority) or 1)
    local reason = barred(key, t.weight) or (mode == 'late' and 'no_time')
    if reason then return refuse(t, reason) end
    local capped, full = is_capped(t), t.weight > limit - in_use or (waiting > 0 and (select(4, front()) or -1) >= t.priority)
    if not (capped or full or recovering) and (settled or waiting == 0) then
      admit(t)
    elseif not settled and (mode ~= 'wait' or waiting >= max_waiting) then
      return AGAIN
    elseif mode ~= 'wait' then
      return refuse(t, mode == 'last' and 'timed_out' or full and 'full' or 'key_full', capped)
    else
      reason = join(t)
      if reason then return reason end
    end
  elseif not settled and (t.state == 'waiting' and mode ~= 'wait' or t.state == 'granted' and withdrawing and is_excess(t)) then
    lease(id, expires)
    return AGAIN
  elseif t.state == 'waiting' and mode ~= 'wait' then
    return refuse(t, 'timed_out', is_capped(t))
  elseif t.state == 'granted' then
    if mode == 'late' then return refuse(t, 'no_time') end
    admit(t)
  end
  if t.state ~= 'revoked' then lease(id, expires) end
  -- In format 2 an arrival can get ahead of a waiter, and so stop it holding up others.
  return answer(t), not (is_new and is_upgraded)
end

-- `promised` is when the holder was last told that its lease ends.
function operations.renew(words)
  local id, old_number, promised, rest = words:match('^([^\t]+)\t(%d+)\t(%d+)\t(.*)$')
  local t = load(id)
  if t and t.state == 'held' then
    lease(id, expires)
    return answer(t), true
  end
  if (not t or t.state ~= 'revoked') and now < promised + 0 then
    -- The server has forgotten a live holder.
    local weight, key, note, slots = rest:match('^(%d+)\t([^\t]*)\t([^\t]*\t[^\t]*\t[^\t]*)\t?(.*)$')
    t = t or new_ticket(id, old_number, weight, key, note, 1)
    if is_upgraded then
      t.slots = slots
      count_out(slots, 1)
    end
    number(t)
    if recovering then
      -- Nobody has been given its units.
      move(t, 'held')
      lease(id, expires)
      return answer(t), true
    end
    -- Its lease is lost, but counts while its work stops.
    move(t, 'revoked')
    lease(id, promised + 0)
    withdrawing = '+inf'
  end
  return 'revoked 0 0'
end

-- `ending` is `released`; or, for a request that never got its permit, `cancelled` or a reason.
function operations.leave(words)
  local id, ending = words:match('^([^\t]+)\t(.*)$')
  local t = load(id)
  if t then
    if ending ~= 'released' and t.state == 'held' then admitted = math.max(admitted - 1, 0) end
    if ending ~= 'released' and (t.state == 'held' or is_unanswered(t)) then
      if ending == 'cancelled' then count(ending) else count_refusal(ending) end
    end
    move(t, nil)
  end
  return t and DONE or NOT_DONE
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

function operations.set(words)
  return obstacle or settings().set(words)
end

-- `what` is `counts`, `few` or a cursor.
function operations.read(what)
  if not settled then return AGAIN end
  local page = { '0', {} }
  if what == 'few' and tickets <= FEW or what == '0' and tickets <= PAGE then
    page[2] = call('HGETALL', TICKETS)
  elseif tonumber(what) then
    page = call('HSCAN', TICKETS, what, 'COUNT', PAGE)
  end
  local totals = {}
  for name in ('queued cancelled refused:closed refused:too_large refused:no_time refused:full refused:key_full '
    .. 'refused:queue_full refused:timed_out'):gmatch('%S+') do totals[#totals + 1] = name end
  local counts = {}
  for n, value in ipairs(call('HMGET', GATE, unpack(totals))) do
    counts[2 * n - 1], counts[2 * n] = totals[n], tonumber(value) or 0
  end
  return { counts, { in_use, waiting, call('HLEN', USAGE), admitted }, page }, true
end

-- Nothing rolls back, so whatever can be checked is checked before the first write.
local known, more = ARGV[3]:match('^(%d+) %d+ %d+ [01]( ?)')
local is_new = not stored[1] and call('EXISTS', GATE) == 0
if is_new then
  if not known then return redis.error_reply('NOGATE none') end
  changed, admitted, last_ticket, last_token = -1, 0, 0, 0
elseif not (is_upgraded or stored[1] == '1') or not load_state() then
  if (tonumber(stored[1]) or 0) > NEWEST_FORMAT then return redis.error_reply('NEWER ' .. stored[1]) end
  return redis.error_reply('DAMAGED its settings cannot be read')
end
if present ~= count_keys() then
  -- The gate is new, or the server has evicted a key. What is left cannot be trusted, so it goes too.
  -- UNLINK frees large keys in the background, but a user need not be allowed it.
  if type(redis.pcall('UNLINK', unpack(KEYS, 2))) == 'table' then call('DEL', unpack(KEYS, 2)) end
  in_use, tickets, waiting, earliest, present, sweep, keyless, out = 0, 0, 0, NEVER, 0, '', 0, {}
  -- A builder's settings have the stamp 0. Any other caller has seen the gate before.
  if ARGV[2] ~= '0' and not (is_new and known == '0') then recovering = format('%d', now + ARGV[2]) end
end
-- An older client has taken a ticket since this script last ran.
if not is_upgraded and last_ticket ~= (stored[5] or 0) + 0 then call('HSET', GATE, 'mixed', format('%d', last_ticket)) end
if known then
  local knows_2, stamp = more ~= '', known + 0
  if stamp > changed and (knows_2 or not is_upgraded) then
    local settings = settings()
    obstacle = knows_2 and settings.obstacle()
    if not obstacle then
      local new = settings.read_known(ARGV[3])
      if not new then return redis.error_reply('NOSETTINGS send them whole') end
      settings.apply(new, stamp > 0 and stamp or micros)
    end
  end
end

local reply, had_waiters, has_caught_up = { false }, waiting > 0, false
local function catch_up()
  if not has_caught_up then has_caught_up, settled = true, expire() and settle() end
end
for n = 4, #ARGV do
  local verb, words = ARGV[n]:match('^(%l+)\t(.*)$')
  -- Renewals lead a call, and come before all other work. A lease that is renewed late has still
  -- counted all along, and its holder judges by its own clock whether it was in time.
  if verb ~= 'renew' then catch_up() end
  local answer, makes_no_room = operations[verb](words)
reply[n - 2] = answer
  if has_caught_up and settled and not makes_no_room then settled = settle() end
end
catch_up()
if indexed then present = count_keys() end
if waiting > 0 then
  -- Waiters look again when the earliest lease ends, so for them it must be exact.
  find_earliest()
  if told or is_shortened and had_waiters then tell_front() end
else
  told = false
end
save_state()
if out then
  local names = {}
  for name, times in pairs(out) do names[#names + 1] = (name .. ','):rep(times) end
  table.sort(names)
  names = table.concat(names)
  save_field('out', nil, names ~= '' and names)
end

-- Last, and in a way that cannot fail the script: a message is only a hint.
for client, serials in pairs(news) do
  redis.pcall('SPUBLISH', GATE:sub(1, -5) .. 'wake:' .. client, serials)
end
local next_change = math.min(earliest, tonumber(recovering) or NEVER) + 1
reply[1] = format('%d %d %d %d %d %d %d', now, next_change, settled and 1 or 0, changed, limit, per_key, closed)
if is_upgraded then
  reply[1] = reply[1] .. ' v2'
  if tonumber(ARGV[3]:match('^(%d+)[%d ]* v2')) ~= changed then
    local all = settings().current()
    reply[1] = reply[1] .. format('\n%d %d\n', fair, max_waiting) .. all.slots .. all.keys
  end
end
return reply
