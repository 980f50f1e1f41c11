-- A meter sums weights over a sliding span, in slices. The slice that is leaving still counts in full,
-- so no span ever holds more than the meter allowed.
local SLICES = 10

local function slice_at(span, moment)
    return math.floor(moment / span * SLICES)
end

local function meter_add(key, span, label, weight, moment)
    redis.call('HINCRBYFLOAT', key, string.format('%d %s', slice_at(span, moment or now), label), weight)
    redis.call('PEXPIRE', key, math.ceil(span * 1200))
end

-- By label: the sums of the span up to `before` (the default is now), and those of the current slice.
local function meter_read(key, span, before)
    local current, fields = slice_at(span, now), redis.call('HGETALL', key)
    local last = before and slice_at(span, before) - 1 or current
    local zeros = {__index = function() return 0 end}
    local sums, latest = setmetatable({}, zeros), setmetatable({}, zeros)
    for index = 1, #fields, 2 do
        local slice, label = fields[index]:match('^(%d+) (.*)$')
        slice = tonumber(slice)
        if slice < current - SLICES then
            redis.call('HDEL', key, fields[index])
        elseif slice <= last then
            sums[label] = sums[label] + fields[index + 1]
            latest[label] = slice == current and tonumber(fields[index + 1]) or latest[label]
        end
    end
    return sums, latest
end

