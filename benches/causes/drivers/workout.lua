-- Uses most of the language and its libraries, under both modes of the collector.
local function tables()
  local list, map = {}, {}
  for i = 1, 300 do list[i] = (i * 37) % 301; map["key" .. i] = { i, i + 0.5 } end
  for i = 1, 300, 3 do map["key" .. i] = nil end
  local count = 0
  for key, value in pairs(map) do count = count + 1; assert(key == "key" .. value[1]) end
  assert(count == 200)
  local few = table.move(list, 1, 60, 1, {})
  table.sort(few, function(a, b) return a > b end)
  for i = 2, #few do assert(few[i - 1] >= few[i]) end
  table.insert(few, 5, -1)
  assert(table.remove(few, 5) == -1 and select("#", table.unpack(list)) == 300)
  local mixed = { [1.5] = "a", [true] = "b", [print] = "c", [-7] = "d", 1, 2, 3 }
  assert(mixed[1.5] .. mixed[true] .. mixed[print] .. mixed[-7] == "abcd" and #mixed == 3)
end

local function strings()
  local text = ("tide and rope, "):rep(90)
  local swapped, count = text:gsub("(%a+) and (%a+)", "%2 or %1")
  assert(count == 90 and swapped:find("rope or tide", 1, true) == 1)
  local words = {}
  for word in text:sub(1, 300):gmatch("[^%s,]+") do words[#words + 1] = word:upper() end
  assert(#table.concat(words, "-") == 279)
  assert(("%5d|%-6s|%.2f|%q"):format(42, "ab", 1 / 3, "a\n") == '   42|ab    |0.33|"a\\\n"')
  assert(("f(a(b)c)d"):match("%b()") == "(a(b)c)" and tonumber("0x1p4") == 16 and "10" + 5 == 15)
  assert(select(2, string.unpack("<i4s2", string.pack("<i4s2", -9, text))) == text)
  assert(utf8.len(utf8.char(72, 228, 8364, 128512)) == 4 and [[a]] .. "\65\u{42}" < "b")
end

local function closures()
  local made = {}
  for i = 1, 40 do
    local total = { i }
    made[i] = function(n) total = { total[1] + n }; return total[1] end
    if i % 2 == 0 then goto continue end
    made[i](1)
    ::continue::
  end
  for i, add in ipairs(made) do assert(add(1) == i + 1 + i % 2) end
  local function depth(n, ...) if n == 0 then return select("#", ...) end return 0 + depth(n - 1, n, ...) end
  local function down(n) if n > 0 then return down(n - 1) end return "floor" end
  assert(depth(30) == 30 and down(100) == "floor")
  local n = 0
  repeat local step = n // 2 | 1; n = n + step until n > 500 or step < 0
  while n > 3 and not (n == 7) do n = n >> 1 end
  assert(n == 2)
end

local function objects()
  local Point = {}
  Point.__index = Point
  local function point(x) return setmetatable({ x = x }, Point) end
  Point.__add = function(a, b) return point(a.x + b.x) end
  Point.__lt = function(a, b) return a.x < b.x end
  Point.__eq = function(a, b) return a.x == b.x end
  Point.__concat = function(a, b) return tostring(a) .. tostring(b) end
  Point.__tostring = function(a) return "<" .. a.x .. ">" end
  function Point:double() return self + self end
  assert(point(2):double() == point(4) and point(1) < point(2) and point(1) .. "!" == "<1>!")
  local finalised, weak, kept = 0, setmetatable({}, { __mode = "k" }), {}
  local values = setmetatable({}, { __mode = "v" })
  for i = 1, 30 do
    local key = setmetatable({}, { __gc = function() finalised = finalised + 1 end })
    weak[key], values[i] = { key }, key
    if i % 3 == 0 then kept[#kept + 1] = key end
  end
  collectgarbage()
  assert(finalised >= 19 and weak[kept[1]][1] == kept[1] and values[3] == kept[1])
  local count, label = counter(5)()
  assert(count == 7 and label == "from 5")
end

local function control()
  local squares = coroutine.wrap(function()
    for i = 1, 20 do assert(pcall(coroutine.yield, { i * i })) end
  end)
  for i = 1, 20 do assert(squares()[1] == i * i) end
  local closed = false
  local ok, message = pcall(function()
    local guard <close> = setmetatable({}, { __close = function() closed = true end })
    local record = {}
    return record.missing.field
  end)
  assert(not ok and closed and message:find("field 'missing'"))
  assert(select(2, xpcall(error, debug.traceback, "oops")):find("stack traceback"))
  local failing = coroutine.create(function() error({ code = 3 }) end)
  assert(select(2, coroutine.resume(failing)).code == 3 and not coroutine.close(failing))
end

local function chunks()
  local lines = { "local t = {}" }
  for i = 1, 140 do lines[#lines + 1] = ("t.f%d = %d.5"):format(i, i) end
  lines[#lines + 1] = "return function(k) return t[k] end"
  local chunk = assert(load(table.concat(lines, "\n")))
  assert(load(string.dump(chunk), "copy", "b")()("f139") == 139.5)
  assert(select(2, load("x = = 1")):find("unexpected symbol"))
end

collectgarbage("incremental", 110, 200, 10)
for _, part in ipairs { tables, strings, closures, objects, control, chunks } do part() end
collectgarbage("generational", 10, 50)
for _, part in ipairs { closures, objects, tables, control } do part() end
return "done"
