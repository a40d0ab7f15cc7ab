#include <stdlib.h>
#include <string.h>

void *volatile kept, *volatile lost;

int main(void) {
  kept = malloc(500);
  for (int i = 0; i < 4; i++) lost = malloc(100); // largest
  lost = strdup("name");                          // copied
  lost = NULL;
  return 0;
}
