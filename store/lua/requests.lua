-- Remembers what was first sent under an idempotency key, and answers whether this is the same.
local first = redis.call('SET', prefix .. request.key, request.fingerprint, 'NX', 'GET', 'EX', request.lifetime)
return cjson.encode(not first or first == request.fingerprint)
