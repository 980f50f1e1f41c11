-- uses: meter provider
-- Counts receipts that came in time, beside the calls that they are about.
redis.call('SET', key_of(request.provider, 'has_receipts'), 1, 'EX', 86400)
for _, moment in ipairs(request.accepted_at) do
    meter_add(key_of(request.provider, 'receipts'), request.late_window, 'prompt', moment[2], moment[1])
end
return 'null'
