-- Claims, renews, releases or fills one key. header.go has the layout of an entry,
-- and shapes.go that of a key with entries of two shapes.
local key, verb, stamp, floor, token = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local span, mark = tonumber(ARGV[5]), tonumber(ARGV[8])
local PLAIN, TIMED, ABSENT, EMPTY, NOBODY = 1, 2, 3, 4, '\0\0\0\0\0\0\0\0'
local HEAD, REST, PART = '<Bc8I4I3', '<I6I6c8I4I6', '<I4I6'

-- parse returns nothing for bytes that are no entry, or have no time left.
local function parse(bytes, left)
  local kind = bytes:byte(1) or 0
  if left < 0 or kind < PLAIN or kind > EMPTY or #bytes < (kind == PLAIN and 16 or 46) then return end
  local e = { -- with every field, as it is slow to grow
    bytes = bytes, left = left, kind = 0, stamp = 0, epoch = 0, serial = 0, start = 0,
    life = 0, tail = 0, holder = NOBODY, holderEpoch = 0, holderTail = 0,
  }
  e.kind, e.stamp, e.epoch, e.serial, e.start = struct.unpack(HEAD, bytes)
  if kind ~= PLAIN then
    e.life, e.tail, e.holder, e.holderEpoch, e.holderTail, e.start = struct.unpack(REST, bytes, e.start)
  end
  return e
end

-- marked tells an entry of another shape from one that an old stamp has voided.
local function marked(e)
  if e.kind == EMPTY then return e.serial == mark end
  return math.floor(e.serial / 2^18) == math.floor(e.serial % 2^18 * mark % 2^24 / 2^18)
end

local own, other -- the entry of the caller's shape, and the first of any other
local function take(e)
  if not e or e.kind == EMPTY or e.epoch < floor then return end
  if e.stamp == stamp then own = e elseif not other and marked(e) then other = e end
end

local stored, outer, now = redis.call('MGET', key)[1], nil, nil
if stored then
  if #stored > 46 or stored:byte(1) ~= EMPTY then -- a claim alone has no life to keep
    local time = redis.call('TIME')
    now = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  outer = parse(stored, redis.call('PTTL', key))
end
take(outer)
local at = outer and outer.kind == EMPTY and outer.start
while at and at + 9 <= #stored do
  local size, tail, start = struct.unpack(PART, stored, at)
  at = start + size
  if at <= #stored + 1 then take(parse(stored:sub(start, at - 1), outer.left - tail)) end
end

-- store returns the error, if there is one.
local function store(bytes, millis)
  local reply = redis.pcall('SET', key, bytes, 'PX', millis)
  if not reply.err then return end
  if verb == 'fill' then redis.call('DEL', key) end
  return reply
end

local held = outer and outer.holder ~= NOBODY and outer.holderEpoch >= floor and outer.left >= outer.holderTail
local holderEpoch = held and outer.holderEpoch
if verb == 'claim' then
  if held and (outer.stamp == stamp or marked(outer)) then return 0 end
  if own and own.left >= own.tail and own.serial + 1 ~= tonumber(ARGV[7]) then return 0 end
  holderEpoch = tonumber(ARGV[6])
elseif not held or outer.holder ~= token or outer.stamp ~= stamp then
  return 0
elseif verb == 'fill' then
  if not other and ARGV[6] ~= '' then return store(ARGV[6], ARGV[7]) or 1 end
  own = ARGV[6] ~= '' and parse(ARGV[6], tonumber(ARGV[7]))
  -- This load is the later one. If it differs on whether there is a value, the other is out of date.
  if not own or other and (own.kind == ABSENT) ~= (other.kind == ABSENT) then other = nil end
else
  redis.call('DEL', key) -- after which a full server allows the SET
end

local claimed = verb == 'claim' or verb == 'renew'
local ends = math.max(claimed and span or 0, own and own.left or 0, other and other.left or 0)

local function header(kind, epoch, serial, life, tail)
  return struct.pack(HEAD, kind, stamp, epoch, serial) ..
    struct.pack(REST, life, tail, claimed and token or NOBODY, holderEpoch, claimed and ends - span or 0)
end

local function part(e)
  return e and struct.pack(PART, #e.bytes, ends - e.left) .. e.bytes or ''
end

local bytes
if other and not own and not claimed then
  bytes = other.bytes
elseif other or claimed and not own then
  bytes = header(EMPTY, 0, mark, 0, 0) .. part(own) .. part(other)
elseif not own then
  redis.call('DEL', key)
  return 1
elseif verb == 'fill' then
  bytes = own.bytes
else
  bytes = header(math.max(own.kind, TIMED), own.epoch, own.serial, own.life, own.tail + ends - own.left) .. own.bytes:sub(own.start)
end

local refusal = store(bytes, ends + 1)
if refusal then return refusal end
-- The time that this took must not be added to a value's life.
if own or other then redis.call('PEXPIREAT', key, now + ends) end
return 1
