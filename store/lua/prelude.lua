-- Put in front of every script. All times are seconds on Redis's clock.
local prefix, request = ARGV[1], cjson.decode(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- cjson would write an empty list as {}.
local function list(items)
    return #items == 0 and '[]' or cjson.encode(items)
end

