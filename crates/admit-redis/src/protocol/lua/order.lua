-- Who goes next. This gives the answers of `policy::decide` in the crate `admit`, without a search.
--
-- INDEX holds four sorted lists, each behind a letter. Their numbers have fixed widths, and a
-- priority is written as 3 less itself, so whoever is first in a list goes first.
--   Q: each key's waiters, by priority and then in order of arrival.
--   R: the keys whose first waiter fits the key's cap.
--   G: the grants that have not been collected.
--   S: on a bounded queue, the keys that wait. The last has the waiter to refuse.

local function first_in(from, to)
  return call('ZRANGE', INDEX, '[' .. from, '(' .. to, 'BYLEX', 'LIMIT', '0', '1')[1]
end

local function last_in(from, to)
  return call('ZRANGE', INDEX, '(' .. to, '[' .. from, 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
end

-- Replaces one member of INDEX with another. Either may be the empty text, for none.
local function refile(old, new)
  if old ~= new and old ~= '' then call('ZREM', INDEX, old) end
  if old ~= new and new ~= '' then call('ZADD', INDEX, '0', new) end
  return new
end

-- A ticket's member of Q or G, if it has one.
local function place(t)
  if t.state == 'granted' then return format('G%d%016d\t', 3 - t.priority, t.number) .. t.id end
  if t.state ~= 'waiting' then return '' end
  return 'Q' .. t.key .. format('\t%d%016d\t%d\t', 3 - t.priority, t.number, t.weight) .. t.id
end

local function read_place(member)
  if not member then return nil end
  local key, rank, number, weight, id = member:match('^Q([^\t]*)\t(%d)(%d+)\t(%d+)\t(.*)$')
  return { key = key, priority = 3 - rank, number = number, weight = weight + 0, id = id }
end

-- The range of a key's waiters.
local function lane(key)
  return 'Q' .. key .. '\t', 'Q' .. key .. '\n'
end

local function first_of(key)
  return read_place(first_in(lane(key)))
end

-- A key's cap and its share.
local function rule_of(key)
  if key_count == 0 or key == '' then return per_key, 1 end
  local r = record(key)
  if r.stamp ~= stamp then
    local _, at = settings():find('\nkey\t' .. key:sub(2) .. '\t', 1, true)
    local cap, share = '-', 1
    if at then cap, share = settings():match('^([^\t]+)\t(%d+)', at + 1) end
    r.stamp, r.cap, r.share = stamp, cap == '-' and per_key or tonumber(cap) or UNLIMITED, share + 0
  end
  return r.cap, r.share
end

local function fits_cap(key, weight)
  return key == '' or weight <= rule_of(key) - record(key).units
end

-- Files a key again, after any change to its units, its waiters or its settings. `is_served` says
-- that one of its waiters has just been granted.
local function rank(key, is_served)
  local r, first, ready, shed = record(key), first_of(key), '', ''
  if first and (is_served or r.turn == '') then
    ticks = ticks + 1
    r.turn = format('%016d', ticks)
  end
  if first and fits_cap(key, first.weight) then
    local load = ''
    if fair == 1 then
      local units, share = key == '' and in_use - keyed or r.units, select(2, rule_of(key))
      local rest = math.fmod(units, share)
      load = format('%016d%07d', (units - rest) / share, rest * 2 ^ 20 / share) .. r.turn
    end
    ready = 'R' .. 3 - first.priority .. load .. first.number .. key
  end
  if first and max_waiting ~= UNLIMITED then
    local from, to = lane(key)
    local last, crowd = read_place(last_in(from, to)), fair == 1 and call('ZLEXCOUNT', INDEX, '[' .. from, '(' .. to)
    shed = format('S%d%016d', 3 - last.priority, crowd or 0) .. last.number .. key
  end
  r.turn, r.ready, r.shed = first and r.turn or '', refile(r.ready, ready), refile(r.shed, shed)
end

-- The waiter that gets the next grant.
local function front()
  local member = first_in('R', 'S')
  local first = member and (first_of(member:match('^R%d*(.*)$')) or error({ err = 'DAMAGED its keys disagree' }))
  if first and pinned then
    local id, key = pinned:match('^([^\t]*)\t(.*)$')
    local its = first_of(key)
    if its and its.id == id and its.priority >= first.priority and fits_cap(key, its.weight) then return its end
  end
  return first
end

-- The waiter that a full queue refuses.
local function last_to_keep()
  return read_place(last_in(lane(last_in('S', 'T'):match('^S%d*(.*)$'))))
end

-- Whether the key's cap holds up this request, or one that is ahead of it.
local function is_capped(t)
  local first = t.key ~= '' and waiting > 0 and first_of(t.key)
  return not fits_cap(t.key, math.max(t.weight, first and first.priority >= t.priority and first.weight or 0))
end

-- Why waiting could not help. A bound of 0 is a pause.
local function barred(t)
  if closed == 1 then return 'closed' end
  local cap = rule_of(t.key)
  if t.key ~= '' and cap > 0 and t.weight > cap then return 'above_cap' end
  if limit > 0 and t.weight > limit then return 'too_large' end
end

