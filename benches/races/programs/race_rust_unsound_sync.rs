//! A type with a `Cell` in it is declared `Sync`, to quiet the compiler.
use std::cell::Cell;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

struct Ids {
    next: Cell<u64>,
}
unsafe impl Sync for Ids {}

impl Ids {
    fn take(&self) -> u64 {
        self.next.replace(self.next.get() + 1) // BUG
    }
}

fn main() {
    let ids = Arc::new(Ids { next: Cell::new(1) });
    let clients = [ids.clone(), ids.clone()].map(|ids| {
        thread::spawn(move || {
            let order = |_| {
                thread::sleep(Duration::from_micros(200));
                ids.take()
            };
            (0..5).map(order).collect::<Vec<_>>()
        })
    });
    println!("{:?}", clients.map(|client| client.join().unwrap()));
}
