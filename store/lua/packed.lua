-- A map from 15-character hashes to short values, at about 22 bytes an entry; a key for each would take 100.
-- Entries share small hashes, which Redis stores flat. The table grows by linear hashing, one bucket at a time.
-- A new one is begun twice in a lifetime, and each expires whole, so an entry lasts 1 to 1.5 lifetimes.
local FILL = 40  -- entries a bucket on average. The fullest have twice that, and Redis packs up to 128

local function number_of(field)
    local a, b, c, d, e, f = field:byte(1, 6)
    return ((((a * 131 + b) * 131 + c) * 131 + d) * 131 + e) * 131 + f
end

local function resize(part, buckets)
    part.buckets, part.reach = buckets, 1
    while part.reach < buckets do
        part.reach = part.reach * 2
    end
end

local function bucket_of(part, number)
    local index = number % part.reach
    return string.format('%s%d', part.key, index < part.buckets and index or index - part.reach / 2)
end

-- The tables that are still alive, the newest first.
local function open_packed(lifetime)
    local parts, current = {}, math.floor(now / (lifetime / 2))
    for period = current, current - 2, -1 do
        local key = string.format('%s%d:', prefix, period)
        local size = redis.call('HMGET', key .. 'size', 'entries', 'buckets')
        if size[1] or period == current then
            local part = {key = key, entries = tonumber(size[1]) or 0}
            part.ends_at = string.format('%d', math.ceil((period + 3) * lifetime / 2))
            resize(part, tonumber(size[2]) or 0)
            parts[#parts + 1] = part
        end
    end
    return parts
end

local function packed_get(parts, field)
    local number = number_of(field)
    for _, part in ipairs(parts) do
        local value = part.buckets > 0 and redis.call('HGET', bucket_of(part, number), field)
        if value then
            return value
        end
    end
    return false
end

local function add_bucket(part)
    local index = part.buckets
    resize(part, index + 1)
    local moved, fields = {'', ''}, {}  -- the blank entry keeps the key, and so its expiry, in being
    if index > 0 then
        local old = string.format('%s%d', part.key, index - part.reach / 2)
        local entries = redis.call('HGETALL', old)
        for at = 1, #entries, 2 do
            if entries[at] ~= '' and number_of(entries[at]) % part.reach == index then
                fields[#fields + 1] = entries[at]
                moved[2 * #fields + 1], moved[2 * #fields + 2] = entries[at], entries[at + 1]
            end
        end
        if #fields > 0 then
            redis.call('HDEL', old, unpack(fields))
        end
    end
    local new = string.format('%s%d', part.key, index)
    redis.call('HSET', new, unpack(moved))
    redis.call('EXPIREAT', new, part.ends_at)
end

local function packed_put(parts, values)
    local part = parts[1]
    for field, value in pairs(values) do
        if part.entries >= part.buckets * FILL then
            add_bucket(part)
        end
        part.entries = part.entries + redis.call('HSET', bucket_of(part, number_of(field)), field, value)
    end
    redis.call('HSET', part.key .. 'size', 'entries', part.entries, 'buckets', part.buckets)
    redis.call('EXPIREAT', part.key .. 'size', part.ends_at)
end

