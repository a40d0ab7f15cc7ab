//! Safe Rust, which has no races.
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex, OnceLock, RwLock, mpsc};
use std::thread;

static GREETING: OnceLock<String> = OnceLock::new();

fn main() {
    let (sender, receiver) = mpsc::sync_channel(2);
    let shared = Arc::new((Mutex::new(Vec::new()), RwLock::new(0), Barrier::new(3)));
    let (stop, mut slots) = (AtomicBool::new(false), [0u8; 3]);
    thread::scope(|scope| {
        for slot in &mut slots {
            let (sender, shared, stop) = (sender.clone(), shared.clone(), &stop);
            scope.spawn(move || {
                shared.0.lock().unwrap().push(GREETING.get_or_init(|| "hello".into()).len());
                *shared.1.write().unwrap() += 1;
                shared.2.wait();
                *slot = *shared.1.read().unwrap();
                (0..4).for_each(|n| sender.send(vec![n; 10]).unwrap());
                while !stop.load(Ordering::Acquire) {
                    thread::yield_now();
                }
            });
        }
        assert_eq!(receiver.iter().take(12).count(), 12);
        stop.store(true, Ordering::Release);
    });
    assert_eq!(slots, [3; 3]);
}
