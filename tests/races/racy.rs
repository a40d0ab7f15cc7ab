//! One thread ends before the next starts. Only the library's own counts and lists lie between them.
use std::sync::Arc;
use std::thread;

static mut COUNT: usize = 0;

fn main() {
    let step = Arc::new(1);
    let spawn = || {
        let step = step.clone();
        thread::spawn(move || unsafe { COUNT += *step })
    };
    let first = spawn();
    while std::fs::read_dir("/proc/self/task").unwrap().count() > 1 {
        thread::yield_now();
    }
    for worker in [spawn(), first] {
        worker.join().unwrap();
    }
}
