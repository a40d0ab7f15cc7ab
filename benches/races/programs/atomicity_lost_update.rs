//! Safe Rust: the total is read under one guard and written under another, so updates are lost.
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

fn fetch_price(item: u64) -> u64 {
    thread::sleep(Duration::from_micros(500));
    100 + item
}

fn main() {
    let total = Mutex::new(0);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                for item in 0..5 {
                    let so_far = *total.lock().unwrap(); // BUG
                    let price = fetch_price(item);
                    *total.lock().unwrap() = so_far + price; // BUG
                }
            });
        }
    });
    println!("{}", total.lock().unwrap());
}
