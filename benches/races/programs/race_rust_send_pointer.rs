//! A wrapper promises `Send` for a raw pointer, and the threads' ranges overlap by one.
use std::thread;

#[derive(Clone, Copy)]
struct Cells(*mut u32);
unsafe impl Send for Cells {}

fn raise(cells: Cells, from: usize, to: usize) {
    for at in from..=to {
        unsafe { *cells.0.add(at) += 1 }; // BUG
    }
}

fn main() {
    let mut heights = vec![0u32; 31];
    let cells = Cells(heights.as_mut_ptr());
    let workers: Vec<_> = (0..3).map(|n| thread::spawn(move || raise(cells, n * 10, n * 10 + 10))).collect();
    for worker in workers {
        worker.join().unwrap();
    }
    println!("{}", heights.iter().sum::<u32>());
}
