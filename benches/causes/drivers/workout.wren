/* Uses most of the language and of its core classes. */
import "tides" for Tide, Depth
var check = Fn.new {|ok| ok || Fiber.abort("wrong") }
var greet = Fn.new {|name| "ahoy, %(name)" }

class Boat {
  construct new(name) {
    _name = name
    __built = (__built || 0) + 1
  }
  static built { __built }
  name=(value) { _name = value }
  toString { _name }
  +(other) { Boat.new("%(this)+%(other)") }
  [index] { _name[index] }
}

class Ketch is Boat {
  construct new(name, masts) {
    super(name)
    _masts = masts
  }
  toString { super + "/" + Fn.new { _masts.toString }.call() }
  depth(n) { n == 0 ? 0 : 1 + depth(n - 1) }
}

foreign class Counter {
  construct new(start) {}
  foreign step()
}

var ketch = Ketch.new("a", 2)
ketch.name = "tern"
check.call((ketch + Boat.new("b")).toString == "tern/2+b" && Boat.built == 3 && ketch[1..2] == "er")
check.call(ketch is Boat && ketch.depth(150) == 150 && Tide.at(0x0f) == 3 && Depth == 1.2e1)
check.call(Counter.new(4).step()[0] == 5)

var list = (1..300).map {|n| n * 37 % 301 }.toList
var map = {1: "one", true: null, (1..2): []}
for (n in list) if (n < 90) map["key %(n)"] = [n]
for (n in 1...90) {
  if (n % 3 == 0) continue
  check.call(map.remove("key %(n)")[0] == n)
}
check.call(map.count == 32 && map.keys.count == 32 && map.containsKey(1..2))
list.insert(3, -1)
check.call(list.removeAt(3) == -1 && list.indexOf(74) == 1 && list[-1] == 264)
var few = list[20..0].sort()
check.call(few[0] < few[1] && (few + [1]).where {|n| n > 0 }.count == 22)

var text = "tide \u00e5nd rope,\t" * 25
check.call(text.split(",").count == 26 && text.replace("rope", "x").indexOf("x") == 10)
check.call(text.trim().endsWith(",") && text.codePoints[5] == 229 && Num.fromString("2.5") == 2.5)

var adders = []
while (true) {
  var total = [adders.count]
  adders.add(Fn.new {|n| (total = [total[0] + n])[0] })
  if (adders.count >= 20) break
}
check.call(adders[7].call(1) == 8 && adders[7].call(2) == 10)

var squares = Fiber.new {
  var last = 0
  var square = Fn.new {|n| last = n * n }
  for (n in 1..20) Fiber.yield([square.call(ketch.depth(n)), last])
}
for (n in 1..20) check.call(squares.call()[1] == n * n)
check.call(Fiber.new { list[1000] }.try().contains("out of bounds"))
