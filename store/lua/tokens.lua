-- A token says that an event has been routed and published. It holds the event's fingerprint.
local found = {}
for index, identity in ipairs(request.read or {}) do
    found[index] = redis.call('GET', prefix .. identity)
end
for identity, fingerprint in pairs(request.write or {}) do
    redis.call('SET', prefix .. identity, fingerprint, 'EX', request.lifetime)
end
return list(found)
