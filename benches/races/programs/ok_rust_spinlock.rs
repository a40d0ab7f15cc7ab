//! A sound spinlock over `UnsafeCell`, and a flag that stops a ticker.
use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

struct SpinLock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `with` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        while self.held.compare_exchange_weak(false, true, Ordering::Acquire, Ordering::Relaxed).is_err() {
            thread::yield_now();
        }
        // SAFETY: this thread holds the lock.
        let result = work(unsafe { &mut *self.value.get() });
        self.held.store(false, Ordering::Release);
        result
    }
}

fn main() {
    let events = Arc::new(SpinLock { held: AtomicBool::new(false), value: UnsafeCell::new(Vec::new()) });
    let stop = Arc::new(AtomicBool::new(false));
    let ticker = thread::spawn({
        let (events, stop) = (events.clone(), stop.clone());
        move || {
            while !stop.load(Ordering::Relaxed) {
                events.with(|events| events.push("tick".to_owned()));
                thread::sleep(Duration::from_micros(500));
            }
        }
    });
    for step in 0..10 {
        events.with(|events| events.push(format!("step {step}")));
        thread::sleep(Duration::from_micros(300));
    }
    stop.store(true, Ordering::Relaxed);
    ticker.join().unwrap();
    assert_eq!(events.with(|events| events.iter().filter(|it| it.starts_with("step")).count()), 10);
}
