-- Reading and writing the keys.

local NEVER, UNLIMITED = 2 ^ 52, 2 ^ 53 - 1

-- Only the server's clock decides anything.
local clock = call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

-- The words of `state`. Those that come from the settings are kept here so that few calls read
-- them.
local STATE = '%d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d %d'
local stamp, limit, closed, slot_count, waiting, is_busy = -1, 0, 0, 0, 0, 0
local in_use, admitted, last_ticket, last_token = 0, 0, 0, 0
local earliest = NEVER -- no lease ends before this
local per_key, fair, max_waiting, key_count = 0, 0, 0, 0
local created = 0 -- the first stamp, unless the gate was restored
local keyed = 0 -- the units of the tickets that have a key
local epoch = 0 -- when writes may last have been lost, which tells a handle to put back its charges
local clock_offset, last_clock = 0, 0 -- the rates' clock, which never goes back
local budget_count, next_empty = 0, NEVER -- how many keys have a budget, and when the first may be empty
local rate_text = '' -- ends `state`: each rate's line of the settings, and when it was added
local has_rates = false
local budget_module -- see rates.lua

-- The fields of work that is under way. They are absent, and unread, unless `is_busy` is 1. It is 2
-- on a gate that only has rates.
local sweep -- where in the queue a change of settings has yet to be applied from
local withdrawing -- while grants are being withdrawn, the last that was looked at
local told -- while some waiter may not know of a lease that ends soon, the last that was told
local pinned -- the id and the key of the waiter that stays in front while units gather for it
local recovering -- after a loss of data, the time until which nobody is admitted
local turns -- while someone waits, the words of `policy::Turns`
local paused_until -- while the gate is paused, when that ends
local resuming -- when the first timed pause of the gate or of a key ends
local timers -- when a pause ends or a rate has room for a waiter, and the clients that have been told to call then
local barrier -- while a looser declaration waits: its time, the last ticket before it, and how many of those remain
local progress = {} -- those fields, as they were read

local function numbers(text)
  local all = {}
  for word in text:gmatch('%d+') do
    all[#all + 1] = word + 0
  end
  return all
end

local function load_state()
  local words = { (state or ''):match('^' .. ('(%d+) '):rep(21) .. '(%d+)\n(.*)$') }
  if not words[1] then return false end
  rate_text = table.remove(words)
  has_rates = rate_text ~= ''
  for n = 1, #words do
    words[n] = words[n] + 0
  end
  stamp, limit, closed, slot_count, waiting, is_busy, in_use, admitted, last_ticket, last_token, earliest, per_key, fair, max_waiting, key_count, created, keyed, epoch, clock_offset, last_clock, budget_count, next_empty =
    unpack(words)
  if is_busy == 1 then progress = call('HMGET', GATE, unpack(PROGRESS)) end
  sweep, withdrawing, told, pinned, recovering, turns, paused_until, resuming, timers, barrier =
    unpack(progress)
  recovering = recovering and now < recovering + 0 and recovering
  paused_until = paused_until and micros < paused_until + 0 and paused_until
  turns, barrier = turns and numbers(turns), barrier and numbers(barrier)
  return true
end

-- The field `settings`, once it has been read. It is the text of `Settings::encode`.
local settings_text

local function settings()
  settings_text = settings_text
    or call('HGET', GATE, 'settings')
    or error({ err = 'DAMAGED it has no settings' })
  return settings_text
end

local function setting(name)
  return settings():match('%f[^%z\n]' .. name .. '\t([^\n]*)')
end

-- The SHA-1 of the settings, and then their text without the keys that have not changed since
-- `time`. `Stored::updated` puts those back.
local function changes(time)
  local text = settings()
  local at = text:find('\nkey\t', 1, true)
  local parts, last = { redis.sha1hex(text), '\n', text:sub(1, at) }, text:find('\n@', at, true)
  while at < last do
    local ends = text:find('\n', at + 1, true)
    -- A key's line ends with the time of its last change, which has 16 digits.
    if (tonumber(text:sub(ends - 16, ends - 1)) or 0) > time then
      parts[#parts + 1] = text:sub(at + 1, ends)
    end
    at = ends
  end
  return table.concat(parts) .. text:sub(last + 1)
end

-- The keys that have or had a pause, and when each ends.
local function key_pauses()
  return settings():gmatch('\nkey\t([^\t]*)\t[^\t]+\t%d+\t([1-9]%d*)')
end

local function find_resuming()
  local first = tonumber(paused_until) or NEVER
  for _, ends in key_pauses() do
    if micros < ends + 0 then first = math.min(first, ends + 0) end
  end
  resuming = first < NEVER and format('%d', first)
end

-- Has the settings that wait follow once the present tickets have gone.
local function raise_barrier(declared_at)
  barrier = { declared_at, last_ticket, call('HLEN', TICKETS) - 1 }
end

-- Stores new settings, and those that wait to follow them. Every waiter and every grant must then
-- be judged again.
local function apply(both, new_stamp)
  local at = both:find('\30', 1, true)
  local text = at and both:sub(1, at - 1) or both
  if at then
    local declared_at = text:match('\n@(%d+)\tdeferred\n') + 0
    call('HSET', GATE, 'deferred', both:sub(at + 1))
    if not barrier or barrier[1] ~= declared_at then raise_barrier(declared_at) end
  elseif barrier then
    barrier = false
    call('HDEL', GATE, 'deferred')
  end
  settings_text, stamp, sweep, withdrawing = text, new_stamp, 'Q', 'H'
  call('HSET', GATE, 'format', '3', 'settings', text)
  limit, per_key =
    tonumber(setting('limit')) or UNLIMITED, tonumber(setting('per_key')) or UNLIMITED
  max_waiting = tonumber(setting('max_waiting')) or UNLIMITED
  closed, fair = setting('closed') == 'true' and 1 or 0, setting('fair') == 'true' and 1 or 0
  slot_count, key_count =
    select(2, setting('slots'):gsub('[^,]+', '')), select(2, text:gsub('\nkey\t', ''))
  pinned, paused_until = fair == 1 and pinned, setting('paused_until')
  paused_until = paused_until and micros < paused_until + 0 and paused_until
  find_resuming()
  local since = {}
  for name, added in rate_text:gmatch('([^\t]+)\t[^\n]* (%d+)\n') do
    since[name] = added
  end
  rate_text = ''
  for name, value in text:gmatch('%f[^\n](rate [^\t]+)\t([^\n]*)') do
    rate_text = rate_text .. name .. '\t' .. value .. format(' %d\n', since[name] or stamp)
  end
  has_rates = rate_text ~= ''
  if budget_module then budget_module.read_rates() end
end

-- Makes the keys beside GATE anew. Each has an empty member, so that it always exists: while Redis
-- Cluster moves a slot, it runs only scripts whose keys all exist on one node.
local function reset_keys()
  -- UNLINK frees large keys in the background, but a user need not be allowed it.
  if type(redis.pcall('UNLINK', unpack(KEYS, 2))) == 'table' then call('DEL', unpack(KEYS, 2)) end
  call('HSET', TICKETS, '', '')
  call('HSET', USAGE, '', '0\t0\t\t\t\t\t')
  call('ZADD', LEASES, format('%d', NEVER), '')
  call('ZADD', INDEX, '0', '')
  call('HSET', SPENT, '', '')
  call('HDEL', GATE, 'kept_until')
  epoch, budget_count, next_empty = micros, 0, NEVER
  in_use, keyed, waiting, earliest = 0, 0, 0, NEVER
  if barrier then barrier[3] = 0 end
end

-- The records of the keys that this call has read. The empty key stands for no key.
local records = {}

-- A key's units, its number of holders and waiters and, while it waits, its turns and its members
-- of INDEX. Each turn is the priority and then 32 digits, with a comma after them.
local function record(key)
  if not records[key] then
    local text = call('HGET', USAGE, key)
    local units, members, its_turns, ready, by_turn, challenge, shed = (text or '0\t0\t\t\t\t\t'):match(
      '^(%d+)\t(%d+)\t([%d,]*)\t([^\t]*)\t([^\t]*)\t([^\t]*)\t(.*)$'
    )
    if not units then error({ err = 'DAMAGED the usage of one of its keys cannot be read' }) end
    records[key] = {
      text = text,
      units = units + 0,
      members = members + 0,
      turns = its_turns,
      ready = ready,
      by_turn = by_turn,
      challenge = challenge,
      shed = shed,
    }
  end
  return records[key]
end

local function save_records()
  for key, r in pairs(records) do
    local text = (r.members > 0 or key == '')
      and format('%d\t%d\t', r.units, r.members)
        .. r.turns
        .. '\t'
        .. r.ready
        .. '\t'
        .. r.by_turn
        .. '\t'
        .. r.challenge
        .. '\t'
        .. r.shed
    if text ~= r.text and text then call('HSET', USAGE, key, text) end
    if text ~= r.text and not text then call('HDEL', USAGE, key) end
    r.text = text
  end
end

local function save_state()
  save_records()
  is_busy = has_rates and 2 or 0
  local values = {
    sweep,
    withdrawing,
    told,
    pinned,
    recovering,
    waiting > 0 and turns and format('%d %d %d %d %d', unpack(turns)),
    paused_until,
    resuming,
    timers,
    barrier and format('%d %d %d', unpack(barrier)),
  }
  for n = 1, #PROGRESS do
    local value = values[n]
    if value then is_busy = 1 end
    if value and value ~= progress[n] then call('HSET', GATE, PROGRESS[n], value) end
    if not value and progress[n] then call('HDEL', GATE, PROGRESS[n]) end
  end
  call(
    'HSET',
    GATE,
    'state',
    format(
      STATE,
      stamp,
      limit,
      closed,
      slot_count,
      waiting,
      is_busy,
      in_use,
      admitted,
      last_ticket,
      last_token,
      earliest,
      per_key,
      fair,
      max_waiting,
      key_count,
      created,
      keyed,
      epoch,
      clock_offset,
      last_clock,
      budget_count,
      next_empty
    )
      .. '\n'
      .. rate_text
  )
end

local is_shortened = false -- whether this call has made a lease that ends before all others

local function lease(id, ends)
  if ends < earliest then
    earliest, is_shortened = ends, true
  end
  call('ZADD', LEASES, format('%d', ends), id)
end

local function find_earliest()
  earliest = call('ZRANGE', LEASES, '0', '0', 'WITHSCORES')[2] + 0
end

local function count(total)
  call('HINCRBY', GATE, total, '1')
end

-- The description is what the client supplies: the weight, the priority, the key, the costs, and
-- what is only shown.
local function ticket(id, number, description, slots)
  local weight, priority, key, costs = description:match('^(%d+)\t([0-3])\t([^\t]*)\t([^\t]*)\t')
  return weight
    and {
      id = id,
      number = number + 0,
      since = now,
      token = 0,
      slots = slots,
      receipt = '',
      description = description,
      weight = weight + 0,
      priority = priority + 0,
      key = key,
      costs = costs,
    }
end

local function load(id)
  local text = call('HGET', TICKETS, id)
  if not text then return nil end
  local its_state, number, since, token, slots, receipt, description =
    text:match('^([%l_]+)\t(%d+)\t(%d+)\t(%d+)\t([^\t]*)\t([^\t]*)\t(.*)$')
  local t = its_state and ticket(id, number, description, slots)
    or error({ err = 'DAMAGED one of its tickets cannot be read' })
  t.state, t.since, t.token, t.receipt = its_state, since + 0, token + 0, receipt
  t.is_reserved = its_state == 'granted' and token == '1'
  return t
end

local function save(t)
  call(
    'HSET',
    TICKETS,
    t.id,
    format('%s\t%d\t%d\t%d\t', t.state, t.number, t.since, t.token)
      .. t.slots
      .. '\t'
      .. t.receipt
      .. '\t'
      .. t.description
  )
end
