-- uses: meter provider
-- A channel's split between its providers, in points out of 100. Whoever asks also takes the next step.
local key, rules, providers = prefix .. '.shares:' .. request.channel, request.failover, request.providers
local stored = redis.call('GET', key)
local state = stored and cjson.decode(stored)
if not state or state.weights ~= request.weights then
    state = {weights = request.weights, moved_at = 0, sick_at = 0, shares = {}}
    for _, one in ipairs(providers) do
        state.shares[one.name] = one.weight
    end
end
local shares = state.shares

local function share_of(part, whole)
    return whole >= rules.least_calls and part / whole or 0
end

local sick, well = {}, {}
for _, one in ipairs(providers) do
    local calls = meter_read(key_of(one.name, 'calls'), rules.every)
    local receipts = meter_read(key_of(one.name, 'receipts'), rules.late_window, now - rules.late_after)
    -- Where receipts are not set up, none is late.
    one.late = redis.call('EXISTS', key_of(one.name, 'has_receipts')) * share_of(receipts.sent - receipts.prompt, receipts.sent)
    local failing = calls.bad > 0 and share_of(calls.bad, calls.bad + calls.good) >= rules.error_share
    local group = (failing or is_open(one.name, '') or (one.late > 0 and one.late >= rules.late_share)) and sick or well
    group[#group + 1] = one
end

-- Moves `points` from each giver, and spreads them in proportion to what each taker wants.
local function move(givers, points, takers, wants)
    local pool, total = 0, 0
    for _, one in ipairs(takers) do
        total = total + wants(one)
    end
    if total < 1e-6 then
        return false
    end
    local parts = {}
    for index, one in ipairs(takers) do
        parts[index] = wants(one) / total
    end
    for _, one in ipairs(givers) do
        local given = math.max(0, math.min(rules.step, points(one)))
        shares[one.name], pool = shares[one.name] - given, pool + given
    end
    for index, one in ipairs(takers) do
        shares[one.name] = shares[one.name] + pool * parts[index]
    end
    return pool > 1e-6
end

local moved = false
if #sick > 0 then
    state.sick_at = now
end
if now - state.moved_at >= rules.every and not request.only_read then
    if #sick > 0 then
        moved = move(sick, function(one) return shares[one.name] - math.min(rules.floor, one.weight) end,
            well, function(one) return math.max(one.weight, 1) end)
    elseif now - state.sick_at >= rules.return_after then
        moved = move(providers, function(one) return shares[one.name] - one.weight end,
            providers, function(one) return math.max(0, one.weight - shares[one.name]) end)
    end
end
if not request.only_read then
    for _, one in ipairs(#well > 0 and sick or {}) do
        local breaker = breaker_of(one.name, '')
        if one.late > 0 and one.late >= rules.late_share_opens and not redis.call('HGET', breaker, 'forced') then
            if not is_open(one.name, '') then
                open(one.name, '', 0)
            end
            redis.call('HSET', breaker, 'shut_until', now + rules.every)  -- a probe would be accepted, and prove nothing
        end
    end
    state.moved_at = moved and now or state.moved_at
    redis.call('SET', key, cjson.encode(state))
end
return cjson.encode({shares, moved})
