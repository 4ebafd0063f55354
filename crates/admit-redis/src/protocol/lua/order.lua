-- Who goes next. This gives the answers of `policy::decide` in the crate `admit`, without a search.
--
-- INDEX holds sorted lists, each behind a letter. Their numbers have fixed widths, and a
-- priority is written as 3 less itself, so whoever is first in a list goes first.
--   Q: each key's waiters, by priority and then in order of arrival.
--   R: the keys whose first waiter is not held back by the key's cap, pause or rates.
--   T: on a fair gate with rates, the same keys by their turns alone.
--   W: the keys that wait for their own rates, by when those have room.
--   C: on a fair gate, the keys of R whose share is above 1, ranked as if that waiter were granted.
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
  return 'Q'
    .. t.key
    .. format('\t%d%016d\t%d\t', 3 - t.priority, t.number, t.weight)
    .. t.costs
    .. '\t'
    .. t.id
end

local function read_place(member)
  if not member then return nil end
  local key, rank, number, weight, costs, id =
    member:match('^Q([^\t]*)\t(%d)(%d+)\t(%d+)\t([^\t]*)\t(.*)$')
  return {
    key = key,
    priority = 3 - rank,
    number = number,
    weight = weight + 0,
    costs = costs,
    id = id,
  }
end

-- The range of a key's waiters.
local function lane(key)
  return 'Q' .. key .. '\t', 'Q' .. key .. '\n'
end

local function first_of(key)
  return read_place(first_in(lane(key)))
end

-- A key's cap, its share, and when its pause ends.
local function rule_of(key)
  if key_count == 0 or key == '' then return per_key, 1, 0 end
  local r = record(key)
  if r.stamp ~= stamp then
    local _, at = settings():find('\nkey\t' .. key:sub(2) .. '\t', 1, true)
    local cap, share, ends = '-', 1, 0
    if at then
      cap, share, ends = settings():match('^([^\t]+)\t(%d+)\t(%d+)', at + 1)
    end
    r.stamp, r.cap, r.share, r.ends =
      stamp, cap == '-' and per_key or tonumber(cap) or UNLIMITED, share + 0, ends + 0
  end
  return r.cap, r.share, r.ends
end

-- Whether a key may take `weight` more units.
local function key_allows(key, weight)
  if key == '' then return true end
  local cap, _, ends = rule_of(key)
  return weight <= cap - record(key).units and ends <= micros
end

-- If the rates of the request's key lack room for it, when they will have some.
local function key_shortage(t)
  return has_rates and t.key ~= '' and budgets().shortage(t.key, t.costs)
end

-- The same for the gate's rates.
local function gate_shortage(t)
  if has_rates then return budgets().shortage('', t.costs) end
end

local function key_lets_go(t)
  return key_allows(t.key, t.weight) and not key_shortage(t)
end

-- The units that the gate may give out now.
local function free()
  return paused_until and 0 or limit - in_use
end

-- A key's units for its share, with `more` added, as digits that sort.
local function load_of(key, more)
  local units, share =
    (key == '' and in_use - keyed or record(key).units) + more, select(2, rule_of(key))
  local rest = math.fmod(units, share)
  return format('%016d%07d', (units - rest) / share, rest * 2 ^ 20 / share)
end

local function turn_of(key, priority)
  return record(key).turns:match('%f[%d]' .. priority .. '(%d+),')
end

-- Keeps a key's turn at a priority in step, after a waiter has joined, left or been granted there.
-- This is `policy::Turns`.
local function renew_turn(key, priority, is_served)
  local r, old, from = record(key), turn_of(key, priority), lane(key) .. 3 - priority
  turns = turns or { 0, 0, 0, 0, 0 }
  if is_served and old then
    turns[priority + 1] = math.max(turns[priority + 1], old:sub(1, 16) + 0)
  end
  local waits = first_in(from, from .. ':')
  if old and (is_served or not waits) then
    r.turns, old = r.turns:gsub('%f[%d]' .. priority .. '%d+,', ''), nil
  end
  if waits and not old then
    turns[5] = turns[5] + 1
    local round = has_rates and budgets().round(read_place(waits).costs) or 55440
    round = math.floor(round / select(2, rule_of(key)))
    r.turns = r.turns .. format('%d%016d%016d,', priority, turns[priority + 1] + round, turns[5])
  end
end

-- Files a key again, after any change to its units, its waiters or its settings.
local function rank(key)
  local r, first, ready, by_turn, challenge, shed = record(key), first_of(key), '', '', '', ''
  local is_allowed = first and key_allows(key, first.weight)
  local room_at = is_allowed and key_shortage(first)
  if room_at then
    ready = format('W%016d', room_at) .. key
  elseif is_allowed then
    local priority, rest = 3 - first.priority, first.number .. key
    if fair == 1 then
      rest = turn_of(key, first.priority) .. rest
      if select(2, rule_of(key)) > 1 then
        challenge = 'C' .. priority .. load_of(key, first.weight) .. rest
      end
      if has_rates then by_turn = 'T' .. priority .. rest end
      rest = load_of(key, 0) .. rest
    end
    ready = 'R' .. priority .. rest
  end
  if first and max_waiting ~= UNLIMITED then
    local from, to = lane(key)
    local last, crowd =
      read_place(last_in(from, to)), fair == 1 and call('ZLEXCOUNT', INDEX, '[' .. from, '(' .. to)
    shed = format('S%d%016d', 3 - last.priority, crowd or 0) .. last.number .. key
  end
  r.ready, r.by_turn = refile(r.ready, ready), refile(r.by_turn, by_turn)
  r.challenge, r.shed = refile(r.challenge, challenge), refile(r.shed, shed)
end

-- The first waiter of the first key in a list.
local function first_offer(from, to)
  local member = first_in(from, to)
  return member
    and (first_of(member:match('^%u%d*(.*)$')) or error({ err = 'DAMAGED its keys disagree' }))
end

-- This is `Offer::overtakes`.
local function overtakes(other, leader)
  return other.priority == leader.priority
    and select(2, rule_of(other.key)) > select(2, rule_of(leader.key))
    and turn_of(other.key, other.priority) < turn_of(leader.key, leader.priority)
    and load_of(other.key, 0) < load_of(leader.key, leader.weight)
end

-- The waiter that gets the next grant.
local function front()
  local is_scarce = has_rates and fair == 1 and select(2, budgets().scarcest())
  local leader = is_scarce and first_offer('T', 'U') or first_offer('R', 'S')
  if leader and pinned then
    local id, key = pinned:match('^([^\t]*)\t(.*)$')
    local its = first_of(key)
    if its and its.id == id and its.priority >= leader.priority and key_lets_go(its) then
      return its
    end
  end
  local challenger = leader
    and fair == 1
    and key_count > 0
    and not is_scarce
    and first_offer('C', 'D')
  return challenger and overtakes(challenger, leader) and challenger or leader
end

-- The waiter that a full queue refuses.
local function last_to_keep()
  return read_place(last_in(lane(last_in('S', 'T'):match('^S%d*(.*)$'))))
end

-- The waiter of the request's key that it may not pass.
local function ahead_of(t)
  local first = t.key ~= '' and waiting > 0 and first_of(t.key)
  return first and first.priority >= t.priority and first
end

-- Whether its own key holds up this request, or one that is ahead of it.
local function is_capped(t)
  local first = ahead_of(t)
  return not key_lets_go(t) or first and not key_lets_go(first)
end

-- Why waiting could not help. A bound of 0 says nothing of size.
local function barred(t)
  if closed == 1 then return 'closed' end
  local cap = rule_of(t.key)
  if t.key ~= '' and cap > 0 and t.weight > cap then return 'above_cap' end
  if limit > 0 and t.weight > limit then return 'too_large' end
  return has_rates and budgets().barred(t)
end
