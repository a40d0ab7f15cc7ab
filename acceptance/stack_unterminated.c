// `strncpy` fills the array and leaves no terminator, so `puts` reads on past it.
// builds: gcc -O0, clang -O0
#include <stdio.h>
#include <string.h>

static void show(const char *name) {
    char tag[8];
    strncpy(tag, name, sizeof tag);
    puts(tag);
}

int main(void) {
    show("short");
    show("far too long");
    return 0;
}
