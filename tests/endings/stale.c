#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  if (argc > 1) return fputs("usage: stale\n", stderr), 1;
  int *counts = malloc(64); // allocated
  counts[8] = 1;
  free(counts);  // freed
  counts[8] = 2; // used
  return 0;
}
