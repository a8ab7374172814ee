-- Claims, renews, releases or fills one raw key; raw.go describes its marker.
local key, marker, verb, token, millis = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3]
local vacant, held = redis.call('PTTL', key) == -2, redis.call('GET', marker)
if verb == 'claim' then
  if held or not vacant then return 0 end
elseif held ~= token then
  return 0
end
if verb == 'claim' or verb == 'renew' then
  redis.call('SET', marker, token, 'PX', millis)
  return 1
end
local reply = vacant and 1 or 0 -- another client's value outranks the load's
if verb == 'fill' and vacant and ARGV[4] then
  if millis == '-1' then
    reply = redis.pcall('SET', key, ARGV[4])
  else
    reply = redis.pcall('SET', key, ARGV[4], 'PX', millis)
  end
  if not reply.err then reply = 1 end
end
redis.call('DEL', marker) -- last, or a full server would allow the SET
if verb == 'absence' and vacant then
  if millis == '-1' then redis.call('SET', marker, '') else redis.call('SET', marker, '', 'PX', millis) end
end
return reply
