-- Sliding windows. A request takes a slot in all of its windows or in none, and taking it twice is harmless.
-- The answer to each is false, or {when it will fit, the index of the window that is full}.

-- Turning numbers into text is most of a script's time, so it is done once for each span.
local now_text = string.format('%.6f', now)
local texts = setmetatable({}, {__index = function(known, span)
    local start = string.format('%.6f', now - span)
    known[span] = {start = start, after = '(' .. start, milliseconds = string.format('%d', math.ceil(span * 1000))}
    return known[span]
end})

local function fits_at(key, most, span, ahead)
    if redis.call('ZCOUNT', key, texts[span].after, '+inf') < most then
        return nil
    end
    -- Those who already wait get the slots that free up first, so they do not all wake for one slot.
    local turn = ahead % most - most
    local slot = redis.call('ZRANGE', key, turn, turn, 'WITHSCORES')
    return slot[2] + span * (1 + math.floor(ahead / most))
end

local function keep_until(key, moment)
    local milliseconds = math.ceil(moment * 1000)
    if redis.call('PEXPIRETIME', key) < milliseconds then
        redis.call('PEXPIREAT', key, string.format('%d', milliseconds))
    end
end

local function member_of(window, slot)
    return window[5] ~= '' and window[5] or slot
end

local function refuse(slot, windows, give_up_at)
    local latest, full
    for index, window in ipairs(windows) do
        local key, most, span = prefix .. window[1], window[2], window[3]
        window.key, window.size = key, redis.call('ZCARD', key)  -- most are empty, and need no other look
        if window.size >= most and fits_at(key, most, span, 0)
            and (tonumber(redis.call('ZSCORE', key, member_of(window, slot))) or 0) <= now - span then
            if not window[4] then
                return {fits_at(key, most, span, 0), index - 1}
            end
            local waiting = prefix .. 'waiting:' .. window[1]
            redis.call('ZREMRANGEBYSCORE', waiting, '-inf', now)
            redis.call('ZREM', waiting, slot)
            local at = fits_at(key, most, span, redis.call('ZCARD', waiting))
            if not latest or at > latest then
                latest, full = at, index
            end
        end
    end
    if latest and latest < give_up_at and not request.dry_run then
        local waiting = prefix .. 'waiting:' .. windows[full][1]
        redis.call('ZADD', waiting, latest, slot)
        keep_until(waiting, latest)
    end
    return latest and {latest, full - 1}
end

local answers = {}
for index, wanted in ipairs(request.slots) do
    local slot, windows, give_up_at = wanted[1], wanted[2], wanted[3]
    answers[index] = refuse(slot, windows, give_up_at) or false
    if not answers[index] and not request.dry_run then
        for _, window in ipairs(windows) do
            local key, span = window.key, texts[window[3]]
            if window.size > 0 then
                redis.call('ZREMRANGEBYSCORE', key, '-inf', span.start)
            end
            redis.call('ZADD', key, 'NX', now_text, member_of(window, slot))
            redis.call('PEXPIRE', key, span.milliseconds)
        end
    end
end
return list(answers)
