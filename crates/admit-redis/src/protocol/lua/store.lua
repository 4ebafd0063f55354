-- Reading and writing the keys.

local NEWEST_FORMAT, NEVER, UNLIMITED = 2, 2 ^ 52, 2 ^ 53 - 1

-- Only the server's clock decides anything.
local clock = call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)

-- The words of `state`.
local changed, limit, per_key, closed -- the settings, and when they were last changed
local in_use, tickets, waiting, admitted, last_ticket, last_token
local earliest -- no lease ends before this
local present -- how many of the other keys exist
local sweep -- where in LINE a change of settings has yet to be applied from, or ''

-- While grants are being withdrawn, the score of the last that was looked at.
local withdrawing = stored[3]
-- Set while some waiter may not know of a lease that ends soon. It is the last waiter that was told.
local told = stored[4]
-- After a loss of data, the time until which nobody is admitted, so that old tickets can return.
local recovering = stored[6] and now < stored[6] + 0 and stored[6]
local is_shortened = false -- whether this call has made such a lease

-- The words of `order`, which only format 2 has. Format 1 is the case of these values.
local is_upgraded = stored[1] == '2'
local fair, max_waiting, slot_count, key_count = 0, UNLIMITED, 0, 0
local ticks = 0 -- stamps the turns of the keys
local keyless = 0 -- the units of the tickets that have no key, and are written in format 2
-- On a fair gate, the id and the key of the waiter that stays in front while units gather for it.
local pinned = false
-- After an upgrade, the cursor from which tickets have yet to be counted in `keyless`.
local counting = false
local stored_2 = is_upgraded and call('HMGET', GATE, 'order', 'pinned', 'counting') or false

local function load_state()
  if is_upgraded then
    local a, b, c, d, e, f = (stored_2[1] or ''):match('^([01]) (%d+) (%d+) (%d+) (%d+) (%d+)$')
    if not a then return false end
    fair, max_waiting, slot_count, key_count, ticks, keyless = a + 0, b + 0, c + 0, d + 0, e + 0, f + 0
    pinned, counting = stored_2[2], stored_2[3]
  end
  local a, b, c, d, e, f, g, h, i, j, k, l, rest = (stored[2] or ''):match(
    '^(%d+) (%d+) (%d+) ([01]) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d) (.*)$')
  if not a then return false end
  changed, limit, per_key, closed, in_use, tickets, waiting = a + 0, b + 0, c + 0, d + 0, e + 0, f + 0, g + 0
  admitted, last_ticket, last_token, earliest, present, sweep = h + 0, i + 0, j + 0, k + 0, l + 0, rest
  return true
end

local function save_field(name, old, new)
  if new ~= old and new then call('HSET', GATE, name, new) end
  if new ~= old and not new then call('HDEL', GATE, name) end
end

local function save_state()
  save_field('format', stored[1], is_upgraded and '2' or '1')
  save_field('withdrawing', stored[3], withdrawing)
  save_field('told', stored[4], told)
  save_field('recovering', stored[6], recovering)
  call('HSET', GATE, 'state', format('%d %d %d %d %d %d %d %d %d %d %d %d ', changed, limit, per_key, closed,
    in_use, tickets, waiting, admitted, last_ticket, last_token, earliest, present) .. sweep, 'own', format('%d', last_ticket))
  if is_upgraded then
    save_field('order', stored_2 and stored_2[1], format('%d %d %d %d %d %d', fair, max_waiting, slot_count, key_count, ticks, keyless))
    save_field('pinned', stored_2 and stored_2[2], pinned)
    save_field('counting', stored_2 and stored_2[3], counting)
  end
end

local function count_keys()
  return call('EXISTS', TICKETS, LEASES, LINE, READY, GRANTED, USAGE, TURNS, SHED)
end

-- Every write to a key that follows LEASES in KEYS goes through here, since it may make or end that key.
local indexed = false
local function index(...)
  indexed = true
  return call(...)
end

local function lease(id, ends)
  if ends < earliest then earliest, is_shortened = ends, true end
  call('ZADD', LEASES, format('%d', ends), id)
end

local function find_earliest()
  earliest = (call('ZRANGE', LEASES, '0', '0', 'WITHSCORES')[2] or NEVER) + 0
end

local function count(total)
  call('HINCRBY', GATE, total, '1')
end

-- `note` is the PID, the host and the label. A ticket that was last written in format 1 ends there.
local function load(id)
  local text = call('HGET', TICKETS, id)
  if not text then return nil end
  local state, number, weight, since, token, key, note, priority, slots =
    text:match('^([%l_]+)\t(%d+)\t(%d+)\t(%d+)\t(%d+)\t([^\t]*)\t([^\t]*\t[^\t]*\t[^\t]*)\t?([0-3]?)\t?(.*)$')
  if not state then error({ err = 'DAMAGED one of its tickets cannot be read' }) end
  return { id = id, state = state, number = number + 0, weight = weight + 0, since = since + 0, token = token + 0,
    key = key, note = note, priority = tonumber(priority) or 1, slots = slots, is_in_format_2 = priority ~= '' }
end

local function save(t)
  t.is_in_format_2 = is_upgraded
  call('HSET', TICKETS, t.id, format('%s\t%d\t%d\t%d\t%d\t', t.state, t.number, t.weight, t.since, t.token)
    .. t.key .. '\t' .. t.note .. (is_upgraded and '\t' .. t.priority .. '\t' .. t.slots or ''))
end

-- The units that a key has, and its holders and waiters. The empty key stands for no key.
local function usage(key)
  local units, members = (call('HGET', USAGE, key) or '0\t0'):match('^(%d+)\t(%d+)$')
  if not units then error({ err = 'DAMAGED the usage of one of its keys cannot be read' }) end
  return units + 0, members + 0
end

local function add_usage(key, more_units, more_members)
  local units, members = usage(key)
  if members + more_members == 0 then return index('HDEL', USAGE, key) end
  index('HSET', USAGE, key, format('%d\t%d', units + more_units, members + more_members))
end

