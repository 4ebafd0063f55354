#!lua flags=allow-oom
-- A script is this file and others, joined as protocol/mod.rs says. A server that is out of memory
-- must still release, hence the flag. docs/formats.md has the layout of the keys.
--
-- ARGV is the lease in milliseconds; the stamp of the settings that the caller knows; the caller's
-- name, a `+` if the changes to those settings will do, on a first call the server's run, and how to
-- restore the gate as stored.rs writes that; and then one text for each operation, with tabs between
-- its words. The reply is a header, and then an answer to each operation.

local GATE, TICKETS, LEASES, USAGE, INDEX, SPENT = unpack(KEYS)
local call, format = redis.call, string.format

-- Each command that a script runs costs more than the rest of its work, so all that every call
-- needs is in one field, `state`.
local version, state = unpack(call('HMGET', GATE, 'format', 'state'))

-- The fields of work that is under way, which store.lua describes.
local PROGRESS = {
  'sweep',
  'withdrawing',
  'told',
  'pinned',
  'recovering',
  'turns',
  'paused_until',
  'resuming',
  'timers',
  'barrier',
}
