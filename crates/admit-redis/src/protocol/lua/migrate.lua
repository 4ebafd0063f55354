-- Answers for a gate in format 1 or 2, in place of the gate's script. It follows store.lua and
-- reading.lua, and its KEYS go on with those that only the older formats have.
--
-- It writes nothing, until an operation needs to write and no lease is running. It then migrates
-- the gate, and the error CURRENT has the client send the same operations to the gate's script.

if version ~= '1' and version ~= '2' then return redis.error_reply('CURRENT format') end

local order, slots, rules = unpack(call('HMGET', GATE, 'order', 'slots', 'keys'))
local words =
  { (state or ''):match('^(%d+) (%d+) (%d+) ([01]) (%d+) %d+ (%d+) (%d+) (%d+) (%d+) ') }
local is_fair, bound_on_waiters = '0', UNLIMITED
if version == '2' then
  is_fair, bound_on_waiters = (order or ''):match('^([01]) (%d+) ')
end
if not (words[1] and is_fair) then
  return redis.error_reply('DAMAGED its settings cannot be read')
end
for n = 1, #words do
  words[n] = words[n] + 0
end
stamp, limit, per_key, closed, in_use, waiting, admitted, last_ticket, last_token = unpack(words)

local function bound(word)
  return word == '-' and word or word + 0 == UNLIMITED and 'unlimited' or format('%d', word)
end

local text, caps =
  {
    format('limit\t%s\nper_key\t%s\nclosed\t%s\nfair\t%s\nmax_waiting\t%s\nslots\t', bound(limit), bound(per_key), tostring(closed == 1), tostring(is_fair == '1'), bound(bound_on_waiters)) .. (slots or ''),
  }, {}
for key, cap, share in (rules or ''):gmatch('\n=([^\t]*)\t([^\t]+)\t(%d+)') do
  text[#text + 1], caps['=' .. key] =
    'key\t' .. key .. '\t' .. bound(cap) .. '\t' .. share .. '\t0\t1', tonumber(cap)
end
-- This is `Settings::migrated`.
for name, value in text[1]:gmatch('([%l_]+)\t([^\n]*)') do
  text[#text + 1] = '@1\toverridden\t' .. name .. '\t0\t' .. value
end
text[#text + 1] = '@1\tcreated\n@1\tchanged'
text = table.concat(text, '\n') .. '\n'

-- A ticket in the form of format 3, and its owner.
local function convert(old)
  local its_state, number, weight, since, token, key, pid, host, label, priority, names = (
    old or ''
  ):match(
    '^([%l_]+)\t(%d+)\t(%d+)\t(%d+)\t(%d+)\t([^\t]*)\t([^\t]*)\t([^\t]*)\t([^\t]*)\t?([0-3]?)\t?(.*)$'
  )
  if not its_state then error({ err = 'DAMAGED one of its tickets cannot be read' }) end
  local all = {
    its_state,
    number,
    since,
    token,
    names,
    '',
    weight,
    tonumber(priority) or 1,
    key,
    '',
    pid,
    host,
    '',
    label,
  }
  return table.concat(all, '\t'), format('%d 0 ', tonumber(pid) or 0) .. host
end

local live = call('ZRANGE', LEASES, format('%d', now), '+inf', 'BYSCORE', 'LIMIT', '0', '1')[1]
local reply = { format('%d %d 1 %s 0 %d ', micros, NEVER, version, stamp) .. text }
for n = 4, #ARGV do
  local verb, rest = ARGV[n]:match('^(%l+)\t(.*)$')
  if verb == 'read' then
    local counts = live and { in_use, waiting, call('HLEN', USAGE), admitted }
      or { 0, 0, 0, admitted }
    reply[n - 2] = reading(live and rest or 'counts', counts)
    local tickets = reply[n - 2][3][2]
    for at = 2, #tickets, 2 do
      tickets[at] = convert(tickets[at])
    end
  elseif verb == 'leave' or verb == 'spent' then
    reply[n - 2] = 'done 0 0'
  elseif live then
    -- Waiting would not help a request that the settings bar.
    local weight, key = (verb == 'ask' and rest or ''):match(
      '^[^\t]+\t%d+\t%l+\t(%d+)\t%d\t([^\t]*)'
    )
    local cap = key ~= '' and (caps[key] or per_key) or 0
    reply[n - 2] = weight
        and (closed == 1 and 'closed 0 0' or cap > 0 and weight + 0 > cap and 'above_cap 0 0' or limit > 0 and weight + 0 > limit and 'too_large 0 0')
      or 'older_client ' .. select(2, convert(call('HGET', TICKETS, live)))
  else
    call('HINCRBY', GATE, 'cancelled', waiting + call('ZLEXCOUNT', KEYS[7], '-', '+'))
    call(
      'HDEL',
      GATE,
      'own',
      'mixed',
      'checked',
      'order',
      'slots',
      'out',
      'keys',
      'counting',
      unpack(PROGRESS)
    )
    reset_keys()
    apply(text, stamp)
    sweep, withdrawing = false, false
    save_state()
    return redis.error_reply('CURRENT format')
  end
end
return reply
