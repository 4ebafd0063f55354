-- Lua makes every function of a script anew on each call, which takes longer than a simple call's
-- work. So the commonest operations are answered first, on an open gate with no slots, no rates and
-- no work under way:
--   * while nobody waits, a request with no key that fits, and its release;
--   * joining the queue of a full gate, a release with its grants, and collecting a grant, unless
--     the queue is bounded or some key has settings.
-- The other files take over at the first step that is none of these. They would store the same, and
-- a test compares the two.

local reply = { false }
repeat
  if version ~= '3' or not state or ARGV[3]:find(' ', 1, true) then break end
  local head, stamp, limit, waiting, is_busy, in_use, admitted, last_ticket, last_token, earliest, rules, keyed, tail =
    state:match(
      '^((%d+) (%d+) 0 0) (%d+) ([01]) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+ %d %d+ %d+ %d+) (%d+) (.*\n)$'
    )
  if stamp ~= ARGV[2] or tail:find('\t', 1, true) or not tail:find(' 0 %d+\n') then break end
  limit, waiting, in_use, earliest = limit + 0, waiting + 0, in_use + 0, earliest + 0
  -- It does not match if the queue is bounded, or if some key has settings.
  local per_key, fair = rules:match('^(%d+) (%d) 9007199254740991 0 ')
  if waiting > 0 and not per_key then break end

  local turns, old_turns
  if is_busy == '1' then
    local progress = call('HMGET', GATE, unpack(PROGRESS))
    old_turns, progress[6] = progress[6], false
    for n = 1, #progress do
      if progress[n] then old_turns = false end
    end
    if not old_turns then break end
  end

  -- Only a client that has waiters or leases to renew needs the time.
  local micros, now, expires = 0, 0, 0
  if waiting > 0 or #ARGV ~= 4 or not ARGV[4]:find('^leave') then
    local clock = call('TIME')
    micros = clock[1] * 1000000 + clock[2]
    now = (micros - micros % 1000) / 1000
    expires = now + ARGV[1]
    if now > earliest or waiting > 0 and expires < earliest then break end
    if call('EXISTS', TICKETS, LEASES, INDEX, USAGE, SPENT) < 5 then break end
  end

  -- This is `renew_turn`, `rank` and `save_records`. A waiter's `priority` says that it has joined,
  -- with `more_members`, or else that it was granted. `first` is the key's first waiter, if known.
  -- It returns the key's old and new members of R.
  local function refile(key, more_units, more_members, priority, first)
    local units, members, its_turns, old = 0, 0, '', ''
    local text = call('HGET', USAGE, key)
    if text then
      units, members, its_turns, old = text:match('^(%d+)\t(%d+)\t([%d,]*)\t([^\t]*)')
    end
    if key ~= '' then
      units, members, keyed = units + more_units, members + more_members, keyed + more_units
    end
    if more_members ~= 0 and its_turns ~= '' then
      local lane = 'Q' .. key
      local ahead = call(
        'ZRANGE',
        INDEX,
        '[' .. lane .. '\t',
        '(' .. lane .. '\n',
        'BYLEX',
        'LIMIT',
        '0',
        '1'
      )[1]
      first = first and first:match('\t(%d)') < ahead:match('\t(%d)') and first or ahead
    end
    local rank, number, weight = (first or ''):match('\t(%d)(%d+)\t(%d+)')
    if priority then
      turns = turns or { (old_turns or '0 0 0 0 0'):match('(%d+) (%d+) (%d+) (%d+) (%d+)') }
      local from, to, due = its_turns:find('%f[%d]' .. priority .. '(' .. ('%d'):rep(16) .. ')%d+,')
      if more_members == 0 then
        if due + 0 > turns[priority + 1] + 0 then turns[priority + 1] = format('%d', due) end
        its_turns, due = its_turns:sub(1, from - 1) .. its_turns:sub(to + 1), nil
      end
      if not due and (more_members > 0 or rank and rank + priority == 3) then
        turns[5] = format('%d', turns[5] + 1)
        its_turns = its_turns
          .. priority
          .. format('%016d%016d,', turns[priority + 1] + 55440, turns[5])
      end
    end
    local new = ''
    if first and (key == '' or weight + units <= per_key + 0) then
      local load = fair == '1'
        and format('%016d0000000', key == '' and in_use - keyed or units)
          .. its_turns:match(format('%%f[%%d]%d(%%d+),', 3 - rank))
      new = 'R' .. rank .. (load or '') .. number .. key
    end
    if key == '' or members > 0 then
      local counts = format('%d\t%d\t', units, members)
      call('HSET', USAGE, key, counts .. its_turns .. '\t' .. new .. '\t\t\t')
    else
      call('HDEL', USAGE, key)
    end
    return old, new
  end

  -- Changes up to two members of INDEX, in the fewest commands. The empty text is no member.
  local function reindex(gone, added, old, new)
    if old == new then
      old, new = '', ''
    end
    if gone and old ~= '' then
      call('ZREM', INDEX, gone, old)
    elseif gone or old ~= '' then
      call('ZREM', INDEX, gone or old)
    end
    if added and new ~= '' then
      call('ZADD', INDEX, '0', added, '0', new)
    elseif added or new ~= '' then
      call('ZADD', INDEX, '0', added or new)
    end
  end

  local is_done, is_changed, is_exact, grants_left = false, false, waiting > 0, #ARGV
  while true do
    local offer = waiting > 0
      and in_use < limit
      and call('ZRANGE', INDEX, '[R', '(S', 'BYLEX', 'LIMIT', '0', '1')[1]
    local operation = ARGV[#reply + 3]
    if offer then
      local key = offer:match('^R%d*(.*)$')
      local lane = 'Q' .. key
      local first, second = unpack(
        call('ZRANGE', INDEX, '[' .. lane .. '\t', '(' .. lane .. '\n', 'BYLEX', 'LIMIT', '0', '2')
      )
      local order, weight, id = (first or ''):match('\t(%d+\t)(%d+)\t[^\t]*\t(.*)$')
      local text = id and grants_left > 0 and weight + in_use <= limit and call('HGET', TICKETS, id)
      local priority = text and text:match('^waiting\t%d+\t%d+\t0\t\t\t%d+\t(%d)\t')
      if not priority then break end
      call('HSET', TICKETS, id, 'granted' .. text:sub(8))
      waiting, in_use, grants_left = waiting - 1, in_use + weight, grants_left - 1
      reindex(first, 'G' .. order .. id, refile(key, weight, 0, priority, second))
      local client, serial = id:match('^(.*):(.*)$')
      redis.pcall('SPUBLISH', GATE:sub(1, -5) .. 'wake:' .. client, serial)
    elseif not operation then
      is_done = true
      break
    elseif operation:find('^leave') then
      local id = operation:match('^leave\t([^\t]+)\treleased$')
      local weight, key = (id and call('HGET', TICKETS, id) or ''):match(
        '^held\t%d+\t%d+\t%d+\t\t\t(%d+)\t%d\t([^\t]*)\t'
      )
      if not weight or key ~= '' and waiting == 0 or call('ZREM', LEASES, id) == 0 then break end
      call('HDEL', TICKETS, id)
      in_use, is_exact = in_use - weight, false
      if key ~= '' or waiting > 0 and fair == '1' then
        reindex(nil, nil, refile(key, -weight, -1))
      end
      reply[#reply + 1] = 'done 1 0'
    else
      local id, old_number, mode, description, weight, priority, key, costs, declared =
        operation:match(
          '^ask\t([^\t]+)\t(%d+)\t(%l+)\t((%d+)\t([0-3])\t([^\t]*)\t([^\t]*)\t[^\n]*)(.*)$'
        )
      if not id or mode == 'late' or declared ~= '' and declared ~= '\n' .. stamp .. '\n' then
        break
      end
      local token = math.max(last_token + 1, micros)
      if old_number ~= '0' then
        local number, rest = (call('HGET', TICKETS, id) or ''):match(
          '^granted\t(%d+)\t%d+\t0(\t\t\t.*)$'
        )
        if not number then break end
        last_token, admitted, is_exact = format('%d', token), format('%d', admitted + 1), false
        call('HSET', TICKETS, id, 'held\t' .. number .. format('\t%d\t', now) .. last_token .. rest)
        call('ZREM', INDEX, format('G%d%016d\t', 3 - priority, number) .. id)
        reply[#reply + 1] = 'held ' .. number .. ' ' .. last_token
      elseif waiting == 0 and key == '' and weight + in_use <= limit then
        local number = format('%d', last_ticket + 1)
        token = format('%d', token)
        local text = 'held\t' .. number .. format('\t%d\t', now) .. token .. '\t\t\t' .. description
        if call('HSETNX', TICKETS, id, text) == 0 then break end
        last_ticket, last_token, admitted = number, token, format('%d', admitted + 1)
        in_use = in_use + weight
        reply[#reply + 1] = 'held ' .. number .. ' ' .. token
      elseif
        per_key
        and mode == 'wait'
        and in_use >= limit
        and weight + 0 <= math.min(limit, key == '' and limit or per_key)
      then
        local number = format('%d', last_ticket + 1)
        local text = 'waiting\t' .. number .. format('\t%d\t0\t\t\t', now) .. description
        if call('HSETNX', TICKETS, id, text) == 0 then break end
        local order = format('\t%d%016d\t', 3 - priority, number)
        local place = 'Q' .. key .. order .. weight .. '\t' .. costs .. '\t' .. id
        last_ticket, waiting = number, waiting + 1
        reindex(nil, place, refile(key, 0, 1, priority, place))
        call('HINCRBY', GATE, 'queued', '1')
        reply[#reply + 1] = 'waiting ' .. number .. ' 0'
      else
        break
      end
      call('ZADD', LEASES, format('%d', expires), id)
      earliest = math.min(earliest, expires)
    end
    is_changed = true
  end

  if is_changed then
    -- If the other files go on, they find the earliest lease and forget the turns.
    local has_turns = waiting > 0 or not is_done and (turns or old_turns)
    if is_done and waiting > 0 and not is_exact then
      earliest = call('ZRANGE', LEASES, '0', '0', 'WITHSCORES')[2] + 0
    end
    state = head
      .. format(has_turns and ' %d 1 %d ' or ' %d 0 %d ', waiting, in_use)
      .. admitted
      .. ' '
      .. last_ticket
      .. ' '
      .. last_token
      .. format(' %d %s %d ', earliest, rules, keyed)
      .. tail
    if has_turns and turns then
      call('HSET', GATE, 'state', state, 'turns', table.concat(turns, ' '))
    else
      call('HSET', GATE, 'state', state)
      if old_turns and not has_turns then call('HDEL', GATE, 'turns') end
    end
  end
  if is_done then
    local wait = math.min(earliest + 1 - now, 2 ^ 40) * 1000
    reply[1] = format('%d %d 1 3 0 ', micros, wait) .. stamp
    return reply
  end
until true
