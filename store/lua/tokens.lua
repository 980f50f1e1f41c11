-- uses: packed
-- A token says that an event with this identity and content has been routed and published.
local tokens, found = open_packed(request.lifetime), {}
for index, field in ipairs(request.read or {}) do
    found[index] = packed_get(tokens, field) and true
end
if request.write then
    packed_put(tokens, request.write)
end
return list(found)
