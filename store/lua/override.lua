-- uses: meter provider
-- Lets an operator force a breaker, and lists those that are open or forced.
local provider = request.provider
local forced_closed = key_of(provider, 'forced_closed')
if request.force then
    local route = request.route
    -- Closing the whole provider closes its routes too.
    local every = route == '' and request.force ~= 'open'
    for _, one in ipairs(every and redis.call('SUNION', key_of(provider, 'open'), forced_closed) or {}) do
        close(provider, one)
        redis.call('SREM', forced_closed, one)
    end
    close(provider, route)
    redis.call('SREM', forced_closed, route)
    if request.force == 'open' then
        open(provider, route, 0)
    elseif request.force == 'closed' then
        redis.call('SADD', forced_closed, route)
    end
    if request.force ~= 'auto' then
        redis.call('HSET', breaker_of(provider, route), 'forced', request.force)
    end
end
local found = {}
for index, route in ipairs(redis.call('SUNION', key_of(provider, 'open'), forced_closed)) do
    found[index] = {route, is_open(provider, route), redis.call('HGET', breaker_of(provider, route), 'forced') and true}
end
return string.format('[%s,%s]', list(found), cjson.encode(throttle_of(provider) or false))
