-- Books orders for some seconds. Each year's total goes into a table that has long been old, which is
-- the one store here that needs the collector's write barrier.
collectgarbage("generational")
local DAYS_IN_A_YEAR = 120000
local years = { false, false, false, false }
for i = 1, #years do years[i] = nil end

local function trade(day)
  local orders = {}
  for i = 1, 40 do
    local order = {}
    order.item = "item " .. (day + i) % 500
    order.price = (day * i) % 97
    orders[i] = order
  end
  local total = 0
  for _, order in ipairs(orders) do total = total + order.price + #order.item end
  return total
end

local total = 0
for day = 1, DAYS_IN_A_YEAR + 2000 do
  total = total + trade(day)
  if day % DAYS_IN_A_YEAR == 0 then years[day // DAYS_IN_A_YEAR] = { total = total, days = { day } } end
  if day % 500 == 0 then
    for _, year in ipairs(years) do assert(year.total <= total and year.days[1] <= day) end
  end
end
return "done"
