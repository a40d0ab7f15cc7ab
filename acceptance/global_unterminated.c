// The array has room for the letters, but not for their terminator.
// builds: gcc -O0, clang -O0
#include <string.h>

char magic[4] = "RIFF";
char kind[8] = "WAVE";

int main(void) {
    return strlen(kind) + strlen(magic) == 0;
}
