"""Values as the language writes them, inside gdb and with no call into the program.

`v[3]`, `m["key"]` and `s == "ops"` are calls of a library's functions, which a recording cannot make and an
optimised program may not even have. But what they would return follows from the library's layout. So:

- `cxx_containers`, `cxx_wrappers` and `rust` read a library's object as one of the few `views`: a collection, a
  pointer, a variant or an iterator.
- `evaluate`, `methods` and `compare` give operators their meaning on views, and leave all else to gdb.
- `parts` lists what is inside a value, each part with an expression that `evaluate` takes back to it.
- `requests` is the one command by which raconteur asks.

For `shop.ages["bob"] + 1`, gdb finds `shop`, the map's view finds the `int` in its node, and gdb adds. That `int`
is an object in memory like any other, so it can be watched.
"""
