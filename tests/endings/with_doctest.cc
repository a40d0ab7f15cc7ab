#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

static int twice(int n) { return n + 2; }
static void parse() { throw std::invalid_argument("bad row"); } // thrown

TEST_CASE("is meant to fail" * doctest::should_fail()) { CHECK(1 == 2); }
TEST_CASE("only warns") { WARN(1 == 2); }

TEST_CASE("doubles") {
  CHECK(twice(2) == 4);
  CHECK(twice(5) == 10); // checked
  CHECK(twice(6) == 12);
}

TEST_CASE("parses") { parse(); }
TEST_CASE("passes last") { CHECK(true); }
