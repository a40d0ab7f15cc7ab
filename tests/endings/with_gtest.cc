#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

static int twice(int n) { return n + 2; }
static void parse() { throw std::invalid_argument("bad row"); } // thrown

TEST(Fine, Passes) { EXPECT_EQ(twice(2), 4); }
TEST(Fine, ExpectsAFailure) { EXPECT_NONFATAL_FAILURE(EXPECT_EQ(1, 2), "equality"); }
TEST(Fine, Dies) { EXPECT_DEATH(abort(), ""); }
TEST(Fine, Skips) { GTEST_SKIP(); }

TEST(Sums, Doubles) {
  EXPECT_EQ(twice(2), 4);
  EXPECT_EQ(twice(5), 10); // checked
  EXPECT_EQ(twice(6), 12);
}

TEST(Rows, Parses) { parse(); }

TEST(Stale, Reads) {
  int *count = new int(7);
  delete count; // freed
  EXPECT_EQ(*count, 7);
}

TEST(Fine, PassesLast) { EXPECT_TRUE(true); }
