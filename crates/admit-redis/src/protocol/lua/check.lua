#!lua flags=allow-oom
-- Runs once on each connection, and returns whether the server has sharded channels and whether it
-- has the gate. A script that was denied a command half-way would leave half a change, so this asks
-- for them all first. A read-only replica or the wrong shard refuses to run it. ARGV[1] is the
-- client's channel.

for _, command in ipairs({
  'DEL key',
  'EXISTS key',
  'HDEL key a',
  'HGET key a',
  'HGETALL key',
  'HINCRBY key a 1',
  'HLEN key',
  'HMGET key a',
  'HSCAN key 0',
  'HSET key a b',
  'HSETNX key a b',
  'TIME',
  'ZADD key 0 a',
  'ZLEXCOUNT key - +',
  'ZRANGE key 0 0',
  'ZREM key a',
}) do
  local words = {}
  for word in command:gmatch('%S+') do
    words[#words + 1] = word == 'key' and KEYS[1] or word
  end
  if not redis.acl_check_cmd(unpack(words)) then
    return redis.error_reply('NOPERM this user may not run ' .. words[1])
  end
end

-- Other clients wait for this one's messages, so it must be allowed to send them if anyone can.
local exists, is_allowed = pcall(redis.acl_check_cmd, 'SPUBLISH', ARGV[1], '')
if exists and not is_allowed then
  return redis.error_reply("NOPERM this user may not run SPUBLISH on the gate's channels")
end
return { exists and 1 or 0, redis.call('EXISTS', KEYS[1]) }
