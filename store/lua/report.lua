-- uses: meter provider
-- Takes in how a provider's calls ended. A breaker's `lead` is how far failures are ahead of successes.
local provider, breaker, changes = request.provider, request.breaker, {}

local function lead_of(route)
    return tonumber(redis.call('HGET', breaker_of(provider, route), 'lead')) or 0
end

local function count(route, failed, succeeded, threshold, probe_succeeded)
    local key = breaker_of(provider, route)
    local found = redis.call('HMGET', key, 'forced', 'lead', 'opened_at')
    if found[1] then
        return
    elseif found[3] then
        if probe_succeeded then
            close(provider, route)
            changes[#changes + 1] = {'closed', route}
            -- The ramp starts above what is flowing on other routes, and does not undo a 429's wait.
            if not throttle_of(provider) then
                throttle(provider, breaker.ramp_from + 2 * calls_last_second(provider), 0, breaker.ramp_doubles_every)
            end
        end
    elseif failed > 0 or found[2] then
        local lead = redis.call('HINCRBY', key, 'lead', failed - succeeded)
        if lead >= threshold and redis.call('HGET', breaker_of(provider, ''), 'forced') ~= 'closed' then
            open(provider, route, breaker.open_for)
            changes[#changes + 1] = {'opened', route}
        elseif lead <= 0 then
            redis.call('DEL', key)
        else
            redis.call('EXPIRE', key, 600)
        end
    end
end

local good, bad = 0, 0
for _, group in ipairs(request.groups) do
    local overall = group.failed
    if group.country ~= '' then
        -- One country can take the whole provider only half of the way.
        overall = math.max(0, math.min(overall, math.floor(breaker.failures / 2) - lead_of(group.country)))
        count(group.country, group.failed, group.succeeded, breaker.failures, group.probe_succeeded)
    end
    count('', overall, group.succeeded, breaker.failures, group.probe_succeeded)
    count(group.setup_route, group.misconfigured, group.succeeded, breaker.setup_failures, group.probe_succeeded)
    good, bad = good + group.succeeded, bad + group.failed + group.misconfigured
end

if request.throttled_for then
    local rate, wait = throttle_of(provider)
    -- The calls that were in flight together are one signal, not many.
    if redis.call('SET', key_of(provider, 'halved'), 1, 'NX', 'PX', 1000) then
        local seen = math.max(calls_last_second(provider), breaker.ramp_from)
        rate = math.max(1, math.min(rate or math.huge, request.quota_rate or seen) / 2)
    end
    throttle(provider, rate or breaker.ramp_from, math.max(wait, request.throttled_for), request.recovery_doubles_every)
end

if request.failover then
    meter_add(key_of(provider, 'calls'), request.failover.every, 'good', good)
    meter_add(key_of(provider, 'calls'), request.failover.every, 'bad', bad)
    for _, moment in ipairs(request.accepted_at) do
        meter_add(key_of(provider, 'receipts'), request.failover.late_window, 'sent', moment[2], moment[1])
    end
end
return list(changes)
