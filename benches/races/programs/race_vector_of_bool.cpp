// Each thread sets an element of its own, but vector<bool> packs them into one word.
#include <algorithm>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

int main() {
    const std::vector<std::string> words{"level", "queue", "rotor", "stack"};
    std::vector<bool> is_palindrome(words.size());
    std::vector<std::thread> threads;
    for (size_t i = 0; i < words.size(); i++)
        threads.emplace_back([&, i] {
            bool same = std::equal(words[i].begin(), words[i].end(), words[i].rbegin());
            is_palindrome[i] = same; // BUG
        });
    for (auto &thread : threads) thread.join();
    std::printf("%ld\n", std::count(is_palindrome.begin(), is_palindrome.end(), true));
}
