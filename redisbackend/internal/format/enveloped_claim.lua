-- Claims, renews, releases or fills one entry; header.go has the layout.
local key, verb, stamp, floor, token = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local PLAIN, TIMED, EMPTY, NOBODY = 1, 2, 4, '\0\0\0\0\0\0\0\0'
local HEAD, REST = '<Bc8I4I3', '<I6I6c8I4I6'
local kind, epoch, serial, life, tail, start = EMPTY, 0, 0, 0, 0, 17
local holder, holderEpoch, holderTail, now, left = NOBODY, 0, 0, 0, 0

local stored = redis.call('MGET', key)[1] or ''
local k = stored:byte(1)
if stored:sub(2, 9) == stamp and k >= PLAIN and k <= EMPTY and #stored >= (k == PLAIN and 16 or 46) then
  kind, stamp, epoch, serial = struct.unpack(HEAD, stored)
  if kind == PLAIN then kind = TIMED else
    life, tail, holder, holderEpoch, holderTail, start = struct.unpack(REST, stored, start)
  end
  local time = redis.call('TIME')
  now, left = time[1] * 1000 + math.floor(time[2] / 1000), redis.call('PTTL', key)
  if epoch < floor or left < 0 then kind = EMPTY end
end

local held = holder ~= NOBODY and holderEpoch >= floor and left >= holderTail
if verb == 'claim' then
  if held or kind ~= EMPTY and left >= tail and serial + 1 ~= tonumber(ARGV[7]) then return 0 end
  holderEpoch = tonumber(ARGV[6])
elseif not held or holder ~= token then
  return 0
elseif verb == 'fill' and ARGV[6] ~= '' then
  local reply = redis.pcall('SET', key, ARGV[6], 'PX', ARGV[7])
  if not reply.err then return 1 end
  redis.call('DEL', key)
  return reply
else
  redis.call('DEL', key) -- after which a full server allows the SET
  if verb == 'fill' or verb == 'release' and kind == EMPTY then return 1 end
end

local span = tonumber(ARGV[5])
local value, ends = '', span
if verb == 'release' then token, span = NOBODY, left end
if kind == EMPTY then epoch, serial, life, tail = 0, 0, 0, 0 else
  value, ends = stored:sub(start), math.max(left, span)
  tail = tail + ends - left
end
local head = struct.pack(HEAD, kind, stamp, epoch, serial) .. struct.pack(REST, life, tail, token, holderEpoch, ends - span)
redis.call('SET', key, head .. value, 'PX', ends + 1)
-- The time that this took must not be added to the value's life.
if kind ~= EMPTY then redis.call('PEXPIREAT', key, now + ends) end
return 1
