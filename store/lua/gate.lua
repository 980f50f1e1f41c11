-- uses: meter provider
-- How many calls of one rank may start now, in each group of routes: by the breakers, then by the quota.
local provider, rank, quota = request.provider, tostring(request.rank), request.quota
local shares = {['0'] = 1, ['1'] = 1 - quota.urgent, ['2'] = 1 - quota.reserved}

local function room_in(key, span, most)
    local sums, latest = meter_read(key, span)
    local room, used = math.huge, 0
    for _, other in ipairs({'2', '1', '0'}) do
        used = used + sums[other]
        if other <= rank then
            room = math.min(room, math.max(1, math.floor(most * shares[other] + 1e-9)) - used)
        end
    end
    if rank ~= '0' and span <= 2 then  -- evenly, since clumps can reach the provider closer than they left
        room = math.min(room, math.ceil(most * shares[rank] / SLICES) - latest[rank])
    end
    return math.max(0, room)
end

local room, rate = math.huge, false
local throttled, wait = throttle_of(provider)
if request.most then
    room, rate = room_in(key_of(provider, 'quota'), request.span, request.most), request.most / request.span
end
if throttled then
    room = wait > 0 and 0 or math.min(room, room_in(key_of(provider, 'pace'), 1, throttled))
end
-- Whatever comes free goes to the most urgent rank that has lately been refused.
for more_urgent = 0, request.rank - 1 do
    if room < math.huge and redis.call('EXISTS', key_of(provider, 'refused:' .. more_urgent)) == 1 then
        room = 0
    end
end

local any_open = redis.call('EXISTS', key_of(provider, 'open')) == 1
local answers, taken, refused = {}, 0, false
for index, group in ipairs(request.groups) do
    local wanted, probe_in, open_since, opened = group.wanted, 0, 0, {}
    for _, route in ipairs(any_open and group.routes or {}) do
        if is_open(provider, route) then
            local key = breaker_of(provider, route)
            local found = redis.call('HMGET', key, 'probe' .. rank, 'opened_at', 'forced', 'shut_until')
            opened[#opened + 1] = key
            probe_in = math.max(probe_in, found[1] - now, found[3] and request.open_for or 0, (found[4] or 0) - now)
            open_since = math.max(open_since, now - found[2])
        end
    end
    -- Half open: one probe for each rank and interval, among all workers together.
    local allowed = math.min(#opened == 0 and wanted or probe_in <= 0 and 1 or 0, room - taken)
    if #opened > 0 and allowed > 0 then
        probe_in = request.open_for
        for _, key in ipairs(opened) do
            redis.call('HSET', key, 'probe' .. rank, now + probe_in)
        end
    end
    taken, refused = taken + allowed, refused or (#opened == 0 and allowed < wanted)
    answers[index] = {allowed, #opened > 0, probe_in, open_since}
end

if taken > 0 then
    meter_add(key_of(provider, 'pace'), 1, rank, taken)
    if request.most then
        meter_add(key_of(provider, 'quota'), request.span, rank, taken)
    end
end
if refused then
    redis.call('SET', key_of(provider, 'refused:' .. rank), 1, 'PX', 300)
end
return string.format('[%s,%s,%.3f]', list(answers), cjson.encode(rate and rate * shares[rank]), wait)
