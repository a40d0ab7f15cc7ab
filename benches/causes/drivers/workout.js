// A little of each part of the language. A wrong result throws.
function same(found, wanted) { if (found !== wanted) throw new Error(found + " is not " + wanted); }

function Shelf(name) { this.name = name; this.books = []; }
Shelf.prototype = { add: function (book) { return this.books.push(book), this; }, get size() { return this.books.length; } };
var shelves = {};
for (var i = 0; i < 60; i++) (shelves["s" + i % 17] || (shelves["s" + i % 17] = new Shelf("shelf number " + i))).add({ id: i, tag: note("n" + i) });
for (var key in shelves) if (key.length > 2) delete shelves[key];
collect();
same(Object.keys(shelves).length, 10);
same(shelves.s3.size, 4);
same(shelves.s3.books[1].tag.read(), "n20");

function counter(step) { var total = 0; return function () { return total += step * arguments.length; }; }
var tick = counter(2).bind(null, 1);
collect();
same(tick(1) + tick.apply(null, [1, 2]) + tick.call(null), 26);

var log = [];
outer: for (i = 0; i < 5; ++i) {
  try {
    if (i == 1) null.x;
  } catch (error) { log.push(error.name); }
  try { log.push(i); } finally { shelves = null; }
  switch (i) { case 0: case 1: continue outer; case 2: with ({ i: 9 }) log.push(i); break; default: break outer; }
}
do i >>= 1; while (i & 7);
same(log.join(), "0,TypeError,1,2,9,3");

var numbers = [5, 3, 9, 1, 7].concat([4, 8], 2).sort(function (a, b) { return a - b; });
numbers.splice(2, 3, 10); numbers.unshift(numbers.pop(), numbers.shift()); numbers.reverse();
same(numbers.map(function (n) { return n * 2; }).filter(function (n) { return n > 2; }).reduce(function (a, b) { return a + b; }), 72);
numbers.length = 2;
same(numbers.slice(-1).indexOf(7), 0);

var text = "Åsa met Bo on 2020-03-14, and 'Cy' on 2021-11-02.";
same(text.replace(/(\d{4})-(\d\d)-(\d+?)\b/g, "$3/$2/$1").split(/[ ,]+/).length, 9);
same(text.match(/\b(?!on)[a-z]{2,3}\b|'(?:\w)\w'/g).join("|").toUpperCase().slice(-8), "AND|'CY'");
same(/^(a|b)*c\1$/i.test("abCb"), true);
same(decodeURIComponent(encodeURIComponent(text)).substring(0, 7).trim().charCodeAt(0), 197);
same(new Array(300).join("ab").lastIndexOf("ba"), 595);

var copy = JSON.parse(JSON.stringify({ list: [1.5, -0.25, 1000, null, "a\n\u00e5"], inner: { yes: true } }, null, 2));
same(copy.list.join(" "), "1.5 -0.25 1000  a\nå");
same("ff" + (3.14159).toFixed(2) + parseInt("0x1f", 16) + parseFloat("2.5e1x"), "ff3.143125");
Object.defineProperty(copy, "fixed", { value: 1, enumerable: false });
same(Object.getOwnPropertyDescriptor(Object.freeze(copy), "fixed").writable, false);
same(Object.create(copy, { own: { get: function () { return typeof this.inner; } } }).own, "object");
same(eval("(function fact(n) { return n < 2 ? 1 : n * fact(n - 1); })(10)") + 7 % 4, 3628803);
try { eval("var = ;"); } catch (error) { same(error instanceof SyntaxError, true); }
collect();
var outcome = "done";
