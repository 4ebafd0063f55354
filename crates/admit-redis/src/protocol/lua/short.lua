#!lua flags=allow-oom
-- The gate's script is this file, store.lua, order.lua, line.lua, settings.lua and operations.lua, joined.
-- A server that is out of memory must still release, hence the flag. docs/formats.md has the layout of the keys.
--
-- ARGV is the lease, and how long a restored gate waits for its tickets, both in milliseconds; the
-- settings that the caller knows, as stored.rs writes them; and then one text for each operation, with
-- tabs between its words. The reply is a header, and then an answer to each operation.

local GATE, TICKETS, LEASES, LINE, READY, GRANTED, USAGE, TURNS, SHED = unpack(KEYS)
local call, format = redis.call, string.format

-- Each command that a script runs costs more than the rest of its work, so all that every call needs
-- is in one field, `state`. `withdrawing`, `told` and `recovering` are mostly absent.
local stored = call('HMGET', GATE, 'format', 'state', 'withdrawing', 'told', 'own', 'recovering')

-- Lua makes every function of a script anew on each call, which takes as long as a simple call's work.
-- So the commonest calls are answered first: one request with no key, or one release of such a permit,
-- in format 1, where nobody waits and the caller knows the settings. The other files would do just the same.
if #ARGV == 4 and stored[1] == '1' and stored[2] and not stored[3] and not stored[6] then
  local settings, limit, in_use, tickets, admitted, last_ticket, last_token, earliest, present =
    stored[2]:match('^(%d+ (%d+) %d+ 0) (%d+) (%d+) 0 (%d+) (%d+) (%d+) (%d+) (%d) $')
  local id, mode, weight, note = ARGV[4]:match('^ask\t([^\t]+)\t%d+\t(%l+)\t(%d+)(\t\t.*)$')
  if settings == ARGV[3] and id and mode ~= 'late' and stored[5] == last_ticket and weight + 0 <= limit - in_use then
    local clock = call('TIME')
    local micros = clock[1] * 1000000 + clock[2]
    local now = (micros - micros % 1000) / 1000
    local number, token, expires = last_ticket + 1, math.max(last_token + 1, micros), now + ARGV[1]
    if now <= earliest + 0 and call('EXISTS', TICKETS, LEASES, LINE, READY, GRANTED, USAGE) == present + 0
      and call('HSETNX', TICKETS, id, format('held\t%d\t%s\t%d\t%d', number, weight, now, token) .. note) == 1 then
      earliest = math.min(earliest + 0, expires)
      call('ZADD', LEASES, format('%d', expires), id)
      call('HSET', GATE, 'state', format('%s %d %d 0 %d %d %d %d %s ', settings, in_use + weight, tickets + 1,
        admitted + 1, number, token, earliest, tickets == '0' and '2' or present), 'own', format('%d', number))
      return { format('%d %d 1 %s', now, earliest + 1, settings), format('held %d %d', number, token) }
    end
  elseif settings == ARGV[3] and not id and present == '2' then
    id = ARGV[4]:match('^leave\t([^\t]+)\treleased$')
    weight = id and (call('HGET', TICKETS, id) or ''):match('^held\t%d+\t(%d+)\t%d+\t%d+\t\t')
    if weight and call('ZREM', LEASES, id) == 1 then
      call('HDEL', TICKETS, id)
      call('HSET', GATE, 'state', format('%s %d %d 0 %s %s %s %s %s ', settings, in_use - weight, tickets - 1,
        admitted, last_ticket, last_token, earliest, tickets == '1' and '0' or '2'))
      -- Only a client that has waiters or leases to renew needs the time.
      return { '0 ' .. earliest .. ' 1 ' .. settings, 'done 1 0' }
    end
  end
end

