// Each searcher appends its result to one vector.
#include <cstdio>
#include <thread>
#include <vector>

static int first_prime_from(int number) {
    for (;; number++) {
        int divisor = 2;
        while (number % divisor) divisor++;
        if (divisor == number) return number;
    }
}

int main() {
    std::vector<int> primes;
    primes.reserve(8);
    std::vector<std::thread> searchers;
    for (int i = 1; i <= 3; i++)
        searchers.emplace_back([&primes, i] {
            int prime = first_prime_from(i * 2000);
            primes.push_back(prime); // BUG
        });
    for (auto &searcher : searchers) searcher.join();
    for (int prime : primes) std::printf("%d\n", prime);
}
