// The evictor takes the locks against the usual order, but only tries the second.
#include <array>
#include <cassert>
#include <mutex>
#include <thread>

struct Page {
    std::mutex lock;
    bool is_cached = false;
};
static std::array<Page, 4> pages;
static std::mutex list_lock;
static int cached;

static void touch(Page &page) {
    std::lock_guard guard(page.lock);
    if (page.is_cached) return;
    std::lock_guard list_guard(list_lock);
    page.is_cached = true;
    cached++;
}

static void evict() {
    std::lock_guard list_guard(list_lock);
    for (Page &page : pages) {
        std::unique_lock guard(page.lock, std::try_to_lock);
        if (!guard || !page.is_cached) continue;
        page.is_cached = false;
        cached--;
    }
}

int main() {
    std::thread evictor([] {
        for (int i = 0; i < 20; i++, std::this_thread::yield()) evict();
    });
    for (int i = 0; i < 40; i++, std::this_thread::yield()) touch(pages[i % pages.size()]);
    evictor.join();
    evict();
    assert(cached == 0);
}
