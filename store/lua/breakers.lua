-- A breaker for each provider. `lead` is how far failures are ahead of successes.
-- Once open, it lets one probe through each time `open_until` passes, and closes when one succeeds.
local key = prefix .. request.provider
local open_until = tonumber(redis.call('HGET', key, 'open_until'))
local allowed, change = request.wanted or 0, false

local function open()
    open_until = now + request.open_for
    redis.call('HSETNX', key, 'opened_at', now)
    redis.call('HSET', key, 'open_until', open_until)
    redis.call('PERSIST', key)
end

if request.wanted and open_until then
    allowed = 0
    if now >= open_until then
        allowed = 1
        open()
    end
elseif request.failed and not open_until then
    local lead = redis.call('HINCRBY', key, 'lead', request.failed - request.succeeded)
    if lead >= request.failures then
        open()
        change = 'opened'
    elseif lead <= 0 then
        redis.call('DEL', key)
    else
        redis.call('EXPIRE', key, 600)
    end
elseif request.failed and request.probe_succeeded then
    redis.call('DEL', key)
    open_until, change = nil, 'closed'
end

local opened_at = tonumber(redis.call('HGET', key, 'opened_at'))
return cjson.encode({allowed, open_until and open_until - now or false, opened_at and now - opened_at or 0, change})
