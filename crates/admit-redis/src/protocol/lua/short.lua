-- Lua makes every function of a script anew on each call, which takes as long as a simple call's
-- work. So the commonest calls are answered first: one request with no key, or one release of such
-- a permit, on an open gate with no waiter, no slots, no rates and no work under way. The other
-- files would do the same.
if #ARGV == 4 and version == '3' and state and not ARGV[3]:find(' ', 1, true) then
  local settings, stamp, limit, in_use, admitted, last_ticket, last_token, earliest, rest =
    state:match('^((%d+) (%d+) 0 0 0 0) (%d+) (%d+) (%d+) (%d+) (%d+)( .*)$')
  local id, mode, description, weight, declared =
    ARGV[4]:match('^ask\t([^\t]+)\t%d+\t(%l+)\t((%d+)\t%d\t\t[^\n]*)(.*)$')
  if
    stamp == ARGV[2]
    and id
    and mode ~= 'late'
    and weight + 0 <= limit - in_use
    and (declared == '' or declared == '\n' .. stamp .. '\n')
  then
    local clock = call('TIME')
    local micros = clock[1] * 1000000 + clock[2]
    local now = (micros - micros % 1000) / 1000
    local number, token, expires = last_ticket + 1, math.max(last_token + 1, micros), now + ARGV[1]
    if
      now <= earliest + 0
      and call('EXISTS', TICKETS, LEASES, INDEX, USAGE, SPENT) == 5
      and call(
          'HSETNX',
          TICKETS,
          id,
          format('held\t%d\t%d\t%d\t\t\t', number, now, token) .. description
        )
        == 1
    then
      earliest = math.min(earliest + 0, expires)
      call('ZADD', LEASES, format('%d', expires), id)
      call(
        'HSET',
        GATE,
        'state',
        format(
          '%s %d %d %d %d %d%s',
          settings,
          in_use + weight,
          admitted + 1,
          number,
          token,
          earliest,
          rest
        )
      )
      return {
        format('%d %d 1 3 0 %s', micros, (earliest + 1 - now) * 1000, stamp),
        format('held %d %d', number, token),
      }
    end
  elseif stamp == ARGV[2] and not id then
    id = ARGV[4]:match('^leave\t([^\t]+)\treleased$')
    weight = id
      and (call('HGET', TICKETS, id) or ''):match('^held\t%d+\t%d+\t%d+\t\t\t(%d+)\t%d\t\t')
    if weight and call('ZREM', LEASES, id) == 1 then
      call('HDEL', TICKETS, id)
      call(
        'HSET',
        GATE,
        'state',
        format(
          '%s %d %s %s %s %s%s',
          settings,
          in_use - weight,
          admitted,
          last_ticket,
          last_token,
          earliest,
          rest
        )
      )
      -- Only a client that has waiters or leases to renew needs the time.
      return { '0 86400000000 1 3 0 ' .. stamp, 'done 1 0' }
    end
  end
end
