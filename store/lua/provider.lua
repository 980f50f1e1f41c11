-- One provider's keys. A route is '' (the whole provider), a country, or COUNTRY/TIER for faults of our setup.
-- Ranks are '0' (urgent), '1' (the rest of the priority lane) and '2' (bulk).

local function key_of(provider, part)
    return prefix .. provider .. ':' .. part
end

local function breaker_of(provider, route)
    return key_of(provider, 'breaker:' .. route)
end

local function is_open(provider, route)
    return redis.call('SISMEMBER', key_of(provider, 'open'), route) == 1
end

local function open(provider, route, open_for)
    local key = breaker_of(provider, route)
    redis.call('SADD', key_of(provider, 'open'), route)
    redis.call('HSET', key, 'opened_at', now, 'probe0', now + open_for, 'probe1', now + open_for, 'probe2', now + open_for)
    redis.call('PERSIST', key)
end

local function close(provider, route)
    redis.call('SREM', key_of(provider, 'open'), route)
    redis.call('DEL', breaker_of(provider, route))
end

local function calls_last_second(provider)
    local sums = meter_read(key_of(provider, 'pace'), 1)
    return sums['0'] + sums['1'] + sums['2']
end

-- After a 429 or an outage the rate starts low and doubles. Returns it, or nil, and any wait that was asked for.
local function throttle_of(provider)
    local found = redis.call('HMGET', key_of(provider, 'throttle'), 'base', 'since', 'doubles_every')
    if found[1] then
        return found[1] * 2 ^ (math.max(0, now - found[2]) / found[3]), math.max(0, found[2] - now)
    end
    return nil, 0
end

local function throttle(provider, base, wait, doubles_every)
    local key = key_of(provider, 'throttle')
    redis.call('HSET', key, 'base', base, 'since', now + wait, 'doubles_every', doubles_every)
    redis.call('PEXPIRE', key, math.ceil((wait + 14 * doubles_every) * 1000))
end

