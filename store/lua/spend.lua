-- uses: meter
-- Charges costs, in order, to all of a channel's budgets while they fit. A negative cost is a refund.
local room, spent, tightest = math.huge, {}, 0
for index, budget in ipairs(request.budgets) do
    spent[index] = meter_read(prefix .. request.channel .. ':' .. budget[2], budget[2]).cost
    if budget[1] * request.share - spent[index] < room then
        room, tightest = budget[1] * request.share - spent[index], index - 1
    end
end
local fitting, total = 0, 0
for _, cost in ipairs(request.costs) do
    if cost > 0 and total + cost > room + 1e-9 then
        break
    end
    fitting, total = fitting + 1, total + cost
end
for _, budget in ipairs(total ~= 0 and request.budgets or {}) do
    meter_add(prefix .. request.channel .. ':' .. budget[2], budget[2], 'cost', total)
end
return string.format('[%d,%d,%s]', fitting, tightest, list(spent))
