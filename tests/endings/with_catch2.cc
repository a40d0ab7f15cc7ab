#include <catch2/catch.hpp>

static int twice(int n) { return n + 2; }
static void parse() { throw std::invalid_argument("bad row"); } // thrown

TEST_CASE("is meant to fail", "[!shouldfail]") { CHECK(1 == 2); }
TEST_CASE("may fail") { CHECK_NOFAIL(1 == 2); }

TEST_CASE("doubles") {
  CHECK(twice(2) == 4);
  CHECK(twice(5) == 10); // checked
  CHECK(twice(6) == 12);
}

TEST_CASE("parses") { parse(); }
TEST_CASE("passes last") { CHECK(true); }
