// A name is built in a block, and printed after it. Only unoptimised code says where a block ends.
// builds: gcc -O0, clang -O0
#include <stdio.h>

int main(int argc, char **argv) {
    const char *name = "nobody";
    if (argc == 1) {
        char numbered[16];
        snprintf(numbered, sizeof numbered, "guest %d", argc);
        name = numbered;
    }
    puts(name);
    return 0;
}
