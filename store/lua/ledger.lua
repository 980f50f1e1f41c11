-- uses: packed
-- The send ledger: for each (notification, attempt), a worker's claim and then the call's outcome. Once the
-- trail has the call, only the kind of outcome is kept, packed.

-- The epoch is the time since which nothing can have been lost. It starts anew when Redis is emptied,
-- and also when it restarts or fails over, since it may then have come back with older data.
local info = redis.call('INFO', 'server', 'replication')
local server = info:match('run_id:(%x+)') .. info:match('master_replid:(%x+)')
local known = redis.call('HMGET', prefix .. 'epoch', 'server', 'since')
local epoch = known[2]
if known[1] ~= server or request.start_over then
    epoch = string.format('%.6f', now - (request.start_over or 0))
    redis.call('HSET', prefix .. 'epoch', 'server', server, 'since', epoch)
end

-- Claims and whole outcomes are fields of one hash, so that a batch takes one command. What a crash leaves
-- must go some day, so a new one is begun each lifetime, and the one before is still read.
local lifetime = tonumber(request.lifetime)
local period = math.floor(now / lifetime)
local open, older = prefix .. 'open:' .. period, prefix .. 'open:' .. (period - 1)
local recorded = open_packed(lifetime)

-- Lua can pass only so many arguments at once.
local function in_parts(command, key, arguments)
    local replies = {}
    for first = 1, #arguments, 2000 do
        local reply = redis.call(command, key, unpack(arguments, first, math.min(first + 1999, #arguments)))
        for _, value in ipairs(type(reply) == 'table' and reply or {}) do
            replies[#replies + 1] = value
        end
    end
    return replies
end

local function entries_of(fields)
    local entries, earlier = in_parts('HMGET', open, fields), in_parts('HMGET', older, fields)
    for index, field in ipairs(fields) do
        entries[index] = entries[index] or earlier[index] or packed_get(recorded, field)
    end
    return entries
end

local function write(fields_and_values)
    in_parts('HSET', open, fields_and_values)
    redis.call('EXPIREAT', open, string.format('%d', (period + 2) * lifetime))
end

local function remove(fields)
    in_parts('HDEL', open, fields)
    in_parts('HDEL', older, fields)
end

local function held_by(entry, owner)
    return entry and entry:sub(1, #owner + 1) == owner .. ' '
end

local found = entries_of(request.read or {})

-- Claims were vetted against one epoch, and are void in any other.
if request.claim and request.epoch == epoch then
    local terms = string.format(' %.3f %.3f %s', now, now + request.lease, request.provider)
    local made, in_this_batch = {}, {}
    found = entries_of(request.claim)
    for index, field in ipairs(request.claim) do
        local owner, entry = request.owners[index], in_this_batch[field] or found[index]
        -- A request that timed out may have been carried out after its release. Its owner takes it up again.
        if not entry or held_by(entry, owner) then
            entry, in_this_batch[field] = false, owner .. terms
            made[#made + 1], made[#made + 2] = field, in_this_batch[field]
        end
        found[index] = entry
    end
    write(made)
end

if request.release then
    local held = {}
    for index, entry in ipairs(entries_of(request.release)) do
        held[#held + 1] = held_by(entry, request.owners[index]) and request.release[index] or nil
    end
    remove(held)
end

if request.settle then
    write(request.settle)
end

if request.retire then
    local fields = {}
    for field in pairs(request.retire) do
        fields[#fields + 1] = field
    end
    packed_put(recorded, request.retire)
    remove(fields)
end

if request.envelope then
    local key = prefix .. 'envelope:' .. request.envelope
    if request.is_first then
        redis.call('SET', key, epoch, 'EX', request.lifetime)
    end
    return cjson.encode({epoch, redis.call('GET', key) == epoch})
end

return string.format('["%s",%.6f,%s]', epoch, now, list(found))
