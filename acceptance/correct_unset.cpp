// Padding, bit-fields, empty optionals and the tails of strings are unset, and are copied and read past rightly.
// builds: clang -O0, gcc -O0, clang -O2, gcc -O2
// flags: -std=c++17
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#define APART __attribute__((noinline))

struct Flags { unsigned ready : 1, mode : 3, spare : 20; char letter; long count; };

APART void prepare(Flags *flags, int mode) { flags->ready = 0; flags->mode = mode; flags->count = 1; }
APART int use(Flags flags) { return flags.ready ? 1 : flags.mode == 5 ? flags.count : 3; }
APART void look_up(std::optional<int> *found, int key) { new (found) std::optional<int>; if (key > 2) *found = key; }
APART bool is_large(const std::optional<int> &value) { return value && *value > 3; }
APART bool is_same(const std::optional<int> &a, const std::optional<int> &b) { return a == b; }

int main(int argc, char **) {
    Flags local, *far = static_cast<Flags *>(malloc(sizeof *far));
    prepare(&local, 4 + argc);
    prepare(far, argc);
    int sum = use(local) + use(*far);
    std::vector<std::variant<char, long, std::string>> mixed;
    for (int key = 0; key < 6; key++) {
        auto *found = static_cast<std::optional<int> *>(malloc(sizeof(std::optional<int>)));
        look_up(found, key);
        if (is_large(*found) || is_same(*found, 3) || found->value_or(0) == 9) sum++;
        if (key % 2) mixed.push_back('x'); else mixed.push_back(std::to_string(key));
        free(found);
    }
    char *text = static_cast<char *>(malloc(100)), word[40];
    strcpy(text, argc > 1 ? "long" : "short");
    strcpy(word, text);
    sum += strlen(word) + strspn(text, "hs") + !strcmp(text, word) + !strstr(text, "or") + !strrchr(word, 't');
    printf("%d %s %zu\n", sum, text, mixed.size());
    free(text);
    free(far);
    return 0;
}
