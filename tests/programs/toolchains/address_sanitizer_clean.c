// A correct program passes AddressSanitizer and its leak check.
// compilers: gcc clang
// flags: -fsanitize=address
#include "../check.h"

int main(void) {
  char *text = strdup("clean");
  CHECK(puts(text) > 0);
  free(text);
}
