#!lua flags=allow-oom
-- Deletes a gate in which no lease is running, even a damaged one. Returns whether it did.

local format = redis.pcall('HGET', KEYS[1], 'format')
if (tonumber(format) or 0) > 3 then return redis.error_reply('NEWER ' .. format) end
local clock = redis.call('TIME')
local now = string.format('%d', clock[1] * 1000 + math.floor(clock[2] / 1000))
local live = redis.pcall('ZRANGE', KEYS[3], now, '+inf', 'BYSCORE', 'LIMIT', '0', '1')[1]
if live and live ~= '' then return 0 end
-- UNLINK frees large keys in the background, but a user need not be allowed it.
if type(redis.pcall('UNLINK', unpack(KEYS))) == 'table' then redis.call('DEL', unpack(KEYS)) end
-- This tells a new gate of the same name that the old one was not lost but removed. It stays for a
-- month, or for good if the user may not set that.
redis.call('HSET', KEYS[4], 'removed', string.format('%d', clock[1] * 1000000 + clock[2]))
redis.pcall('PEXPIRE', KEYS[4], '2678400000')
return 1
