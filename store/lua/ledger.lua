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

local function held_by(entry, owner)
    return entry and entry:sub(1, #owner + 1) == owner .. ' '
end

local found, recorded = {}, open_packed(tonumber(request.lifetime))
for index, key in ipairs(request.read or {}) do
    found[index] = redis.call('GET', prefix .. key) or packed_get(recorded, key)
end

-- Claims were vetted against one epoch, and are void in any other.
local terms = request.claim and string.format(' %.3f %.3f %s', now, now + request.lease, request.provider)
for index, claim in ipairs(request.epoch == epoch and request.claim or {}) do
    local entry = packed_get(recorded, claim[1])
        or redis.call('SET', prefix .. claim[1], claim[2] .. terms, 'NX', 'GET', 'EX', request.lifetime)
    -- A request that timed out may have been carried out after its release. Its owner takes it up again.
    if held_by(entry, claim[2]) then
        redis.call('SET', prefix .. claim[1], claim[2] .. terms, 'EX', request.lifetime)
        entry = false
    end
    found[index] = entry
end

for key, owner in pairs(request.release or {}) do
    if held_by(redis.call('GET', prefix .. key), owner) then
        redis.call('DEL', prefix .. key)
    end
end

for key, outcome in pairs(request.settle or {}) do
    redis.call('SET', prefix .. key, outcome, 'EX', request.lifetime)
end

if request.retire then
    packed_put(recorded, request.retire)
    for key in pairs(request.retire) do
        redis.call('DEL', prefix .. key)
    end
end

if request.envelope then
    local key = prefix .. 'envelope:' .. request.envelope
    if request.is_first then
        redis.call('SET', key, epoch, 'EX', request.lifetime)
    end
    return cjson.encode({epoch, redis.call('GET', key) == epoch})
end

return string.format('["%s",%.6f,%s]', epoch, now, list(found))
