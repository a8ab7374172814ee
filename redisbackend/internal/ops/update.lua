-- Commits an Update. Each key has four arguments: whether it existed when read,
-- what it held, its new value, and 'keep', 'delete' or a life in milliseconds, with
-- -1 for no end. A life of '~N' is the one that the key has, plus N. The keys
-- after those are markers to delete.
local n = #ARGV / 4
for i = 1, n do
  if redis.call('GET', KEYS[i]) ~= (ARGV[4 * i - 3] == 'true' and ARGV[4 * i - 2]) then return 0 end
end
-- A full server refuses a SET only as a script's first write, so those go first.
for i = 1, n do
  local value, life = ARGV[4 * i - 1], ARGV[4 * i]
  if life == '-1' then
    redis.call('SET', KEYS[i], value)
  elseif life == '~0' then
    redis.call('SET', KEYS[i], value, 'KEEPTTL')
  elseif life:sub(1, 1) == '~' then
    redis.call('SET', KEYS[i], value, 'PX', string.format('%d', math.max(redis.call('PTTL', KEYS[i]) + life:sub(2), 1)))
  elseif life ~= 'keep' and life ~= 'delete' then
    redis.call('SET', KEYS[i], value, 'PX', life)
  end
end
for i = 1, #KEYS do
  if i > n or ARGV[4 * i] == 'delete' then redis.call('DEL', KEYS[i]) end
end
return 1
