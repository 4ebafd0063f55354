-- What the gate and its keys have spent of the rates. This is the module `rate` of the crate
-- `admit`.
--
-- SPENT has a budget for the gate, under the empty key, and for each key that has spent something.
-- A budget is a window for each rate: a HEAD, whose last number is how many CHARGEs follow. Most
-- calls need only the first and the last of those, so they stay packed.

-- Few gates need these functions, so they are made only on demand.
local function make_budgets()
  local HEAD, CHARGE, SIZE, MOST_KEYS = '<Bc0dddddH', '<ddd', 24, 100000
  local module, rates, loaded, pack, unpack = {}, {}, {}, struct.pack, struct.unpack
  local rate_lines = '(rate (%S+) (%d+) (%l+))\t(%d+) (%d+) ([01]) (%d+)\n'

  function module.read_rates()
    rates, module.has_key_rates = {}, false
    for name, unit, period, spender, amount, margin, paced, since in rate_text:gmatch(rate_lines) do
      rates[#rates + 1] = {
        name = name,
        since = since + 0,
        unit = unit,
        period = period + 0,
        is_per_key = spender == 'key',
        amount = amount + 0,
        margin = margin + 0,
        span = period + margin,
        is_paced = paced == '1',
      }
      module.has_key_rates = module.has_key_rates or spender == 'key'
    end
  end
  module.read_rates()

  -- If the server's clock steps back, this one stands still for that moment and then goes on.
  clock_offset = math.max(clock_offset, last_clock - micros)
  local time = micros + clock_offset
  last_clock = time

  local function budget(key)
    if not loaded[key] then
      local text, windows, at = call('HGET', SPENT, key), {}, 1
      while text and at <= #text do
        local name, since, total, reserved, paced_until, scarce_until, count, from =
          unpack(HEAD, text, at)
        at = from + count * SIZE
        windows[name] = {
          since = since,
          total = total,
          reserved = reserved,
          paced_until = paced_until,
          scarce_until = scarce_until,
          charges = text:sub(from, at - 1),
        }
      end
      loaded[key] = { windows = windows, exists = text }
    end
    return loaded[key]
  end

  local function window(its_budget, rate)
    local w = its_budget.windows[rate.name]
    -- A rate that was removed and added again starts anew.
    if not w or w.since ~= rate.since then
      w = {
        since = rate.since,
        total = 0,
        reserved = 0,
        paced_until = 0,
        scarce_until = 0,
        charges = '',
      }
      its_budget.windows[rate.name] = w
    end
    return w
  end

  -- `costs` has `NAME=COST,` for each.
  local function cost_of(rate, costs)
    if rate.unit == '*' then return 1 end
    local _, at = (',' .. costs):find(',' .. rate.unit .. '=', 1, true)
    return at and costs:match('^%d+', at) + 0
  end

  local function time_for(rate, cost)
    return cost * rate.period / math.max(rate.amount, 1)
  end

  local function room_at(w, rate, cost)
    if cost == 0 then
      return time
    elseif cost > rate.amount then
      return NEVER
    end
    local at = rate.is_paced and math.max(w.paced_until, time) or time
    local excess = w.total + w.reserved + cost - rate.amount
    for from = 1, #w.charges, SIZE do
      if excess <= 0 then return at end
      local _, last, charged = unpack(CHARGE, w.charges, from)
      at, excess = math.max(at, last + rate.span), excess - charged
    end
    return excess <= 0 and at or math.max(at, time + rate.span)
  end

  -- `at` is the present, unless a handle is putting back what the server has lost.
  local function charge(w, rate, cost, at)
    if cost == 0 then return end
    local from = 1
    while from <= #w.charges do
      local _, last, charged = unpack(CHARGE, w.charges, from)
      if last + rate.span > time then break end
      from, w.total = from + SIZE, w.total - charged
    end
    local width =
      math.floor((rate.period + math.max(rate.margin - math.floor(rate.period / 20), 0)) / 60)
    -- The charge joins the latest entry that it is near, or else goes after the latest that is
    -- older.
    local before, after, new = #w.charges, #w.charges + 1, pack(CHARGE, at, at, cost)
    while before >= from do
      local first, last, charged = unpack(CHARGE, w.charges, before - SIZE + 1)
      if at >= first + width and at > last then break end
      before = before - SIZE
      if at > last - width or at >= first then
        new = pack(CHARGE, math.min(first, at), math.max(last, at), charged + cost)
        break
      end
      after = before + 1
    end
    w.charges, w.total = w.charges:sub(from, before) .. new .. w.charges:sub(after), w.total + cost
  end

  local function pace(w, rate, cost)
    if not rate.is_paced or cost == 0 then return end
    local wait = math.ceil(time_for(rate, math.min(cost, rate.amount)))
    w.paced_until = math.min(math.max(w.paced_until, time) + wait, time + rate.period)
  end

  local function refund(w, rate, cost, at)
    for from = #w.charges - SIZE + 1, 1, -SIZE do
      local first, last, charged = unpack(CHARGE, w.charges, from)
      if first <= at and at <= last then
        cost = math.min(cost, charged)
        w.charges = w.charges:sub(1, from - 1)
          .. pack(CHARGE, first, last, charged - cost)
          .. w.charges:sub(from + SIZE)
        w.total, w.paced_until =
          w.total - cost, math.max(w.paced_until - math.floor(time_for(rate, cost)), 0)
        return
      end
    end
  end

  -- The list E of INDEX has each key that has a budget, by a time before which that is not empty.
  local function file(key, at)
    next_empty = math.min(next_empty, at)
    call('ZADD', INDEX, '0', format('E%016d', at) .. key)
  end

  -- Calls `change` for each window that counts a request of `key`.
  local function update(key, change)
    for _, rate in ipairs(rates) do
      if key ~= '' or not rate.is_per_key then
        local its = budget(rate.is_per_key and key or '')
        if not its.exists then file(key, time + rate.span) end
        budget_count, its.exists, its.is_changed =
          budget_count + (its.exists and 0 or 1), true, true
        change(window(its, rate), rate)
      end
    end
  end

  -- Why no wait would give this request room in the rates.
  function module.barred(t)
    local too_large, is_missing
    for _, rate in ipairs(rates) do
      local cost = cost_of(rate, t.costs)
      if
        cost
        and rate.amount > 0
        and cost > rate.amount
        and (t.key ~= '' or not rate.is_per_key)
      then
        too_large = rate.is_per_key and 'above_key_rate' or too_large or 'above_rate'
      end
      is_missing = is_missing or not cost
    end
    return too_large or is_missing and 'cost_missing'
  end

  -- If the gate's budget, or that of `key`, lacks room for `costs`: the server's time at which it
  -- has some, and the rate that has it last.
  function module.shortage(key, costs)
    if key ~= '' and not module.has_key_rates then return nil end
    local its, latest, slowest = budget(key), time, nil
    if not its.exists and budget_count >= MOST_KEYS then
      return math.max(next_empty, time + 1) - clock_offset
    end
    for _, rate in ipairs(rates) do
      local at = rate.is_per_key == (key ~= '')
        and room_at(window(its, rate), rate, cost_of(rate, costs) or NEVER)
      if at and at > time and at >= latest then
        latest, slowest = at, rate
      end
    end
    return slowest and (latest < NEVER and latest - clock_offset or NEVER), slowest
  end

  -- `sign` is 1 for a grant, and -1 when that is collected or withdrawn. Pacing counts from the
  -- grant, so that a waiter which has died holds up nobody, and no time is lost while a grant
  -- travels.
  function module.reserve(t, sign)
    update(t.key, function(w, rate)
      local cost = cost_of(rate, t.costs) or 0
      w.reserved = math.max(w.reserved + sign * cost, 0)
      if sign > 0 then pace(w, rate, cost) end
    end)
  end

  -- Charges an admission, and returns its receipt: `NAME=TIME=COST,` for each cost and for itself.
  function module.charge(t)
    update(t.key, function(w, rate)
      local cost = cost_of(rate, t.costs) or 0
      charge(w, rate, cost, time)
      if not t.is_reserved then pace(w, rate, cost) end
    end)
    return (('*=1,' .. t.costs):gsub('=', format('=%d=', time)))
  end

  local function adjust(how, key, unit, cost, at)
    update(key, function(w, rate)
      if rate.unit == unit then how(w, rate, cost, at) end
    end)
  end

  -- A request that never got its permit costs nothing.
  function module.cancel(t)
    for unit, at, cost in t.receipt:gmatch('([^=]+)=(%d+)=(%d+),') do
      adjust(refund, t.key, unit, cost + 0, at + 0)
    end
  end

  -- Makes `cost` the ticket's whole cost of `unit`. This is `Receipt::settle`.
  function module.settle(t, unit, cost)
    local others, own = {}, {}
    for name, at, charged in t.receipt:gmatch('([^=]+)=(%d+)=(%d+),') do
      local kept = name == unit and math.min(cost, charged + 0)
      if kept and kept < charged + 0 then adjust(refund, t.key, unit, charged - kept, at + 0) end
      if kept and kept > 0 then
        cost, own[#own + 1] = cost - kept, { at, kept }
      end
      if not kept then others[#others + 1] = name .. '=' .. at .. '=' .. charged .. ',' end
    end
    if cost > 0 then
      if #own >= 4 then own[1] = { 0, own[1][2] + table.remove(own, 2)[2] } end
      own[#own + 1] = { time, cost }
      adjust(charge, t.key, unit, cost, time)
      adjust(pace, t.key, unit, cost)
    end
    for _, part in ipairs(own) do
      others[#others + 1] = unit .. format('=%d=%d,', part[1], part[2])
    end
    t.receipt = table.concat(others)
  end

  -- Takes a handle's word for what it has spent: lines of a rate's name, a time and a cost.
  function module.put_back(key, lines)
    local kept_until = tonumber(call('HGET', GATE, 'kept_until')) or 0
    update(key, function(w, rate)
      for name, at, cost in
        (rate.is_per_key == (key ~= '') and lines or ''):gmatch('([^\t]+)\t(%d+)\t(%d+)\n')
      do
        at = math.min(at + clock_offset, time)
        if name == rate.name and kept_until < at and time < at + rate.span then
          charge(w, rate, cost + 0, at)
        end
      end
    end)
  end

  function module.note_scarce(rate, at)
    local its = budget('')
    local w, ends = window(its, rate), math.min(at + clock_offset, time + rate.span) + rate.period
    if ends > w.scarce_until then
      w.scarce_until, its.is_changed = ends, true
    end
  end

  -- The gate's rate that was scarce last, or else its first, and whether that is scarce now.
  function module.scarcest()
    local latest, found = -1, nil
    for _, rate in ipairs(rates) do
      local ends = not rate.is_per_key and window(budget(''), rate).scarce_until
      if ends and ends > latest then
        latest, found = ends, rate
      end
    end
    return found, time < latest
  end

  function module.round(costs)
    local rate = module.scarcest()
    return rate
      and math.floor(
        16 * time_for(rate, math.min(cost_of(rate, costs) or NEVER, math.max(rate.amount, 1)))
      )
  end

  -- Forgets some of the budgets that have become empty.
  function module.forget(most)
    if time < next_empty then return end
    for _, member in
      ipairs(call('ZRANGE', INDEX, '[E', format('(E%016d', time + 1), 'BYLEX', 'LIMIT', '0', most))
    do
      local key, ends = member:sub(18), 0
      call('ZREM', INDEX, member)
      for _, rate in ipairs(rates) do
        local w = rate.is_per_key and window(budget(key), rate)
        if w and w.charges ~= '' then
          ends = math.max(ends, select(2, unpack(CHARGE, w.charges:sub(-SIZE))) + rate.span)
        end
        if w and w.reserved > 0 then ends = math.max(ends, time + rate.span) end
      end
      if ends > time then
        file(key, ends)
      else
        call('HDEL', SPENT, key)
        loaded[key], budget_count = nil, budget_count - 1
      end
    end
    next_empty = tonumber(
      (call('ZRANGE', INDEX, '[E', '(F', 'BYLEX', 'LIMIT', '0', '1')[1] or ''):sub(2, 17)
    ) or NEVER
  end

  local function packed(key)
    local parts = {}
    for _, rate in ipairs(rates) do
      local w = rate.is_per_key == (key ~= '') and window(budget(key), rate)
      if w then
        local head = pack(
          HEAD,
          #rate.name,
          rate.name,
          w.since,
          w.total,
          w.reserved,
          w.paced_until,
          w.scarce_until,
          #w.charges / SIZE
        )
        parts[#parts + 1] = head .. w.charges
      end
    end
    return table.concat(parts)
  end

  function module.save()
    for key, its in pairs(loaded) do
      if its.is_changed then call('HSET', SPENT, key, packed(key)) end
    end
  end

  -- For a reading: the rates' clock, and the budgets of the gate and of these keys.
  function module.show(keys)
    local shown = { '', packed('') }
    for key in pairs(module.has_key_rates and keys or {}) do
      if key ~= '' then
        shown[#shown + 1], shown[#shown + 2] = key, packed(key)
      end
    end
    return { time, shown }
  end

  return module
end

local function budgets()
  budget_module = budget_module or make_budgets()
  return budget_module
end
