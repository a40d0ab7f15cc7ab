//! Scoped threads brighten the rows of one image, while the main thread shows their progress.
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

const WIDTH: usize = 37;
const HEIGHT: usize = 12;

fn main() {
    let mut image: Vec<u8> = (0..WIDTH * HEIGHT).map(|at| (at % 200) as u8).collect();
    let (rows_done, brightest) = (AtomicUsize::new(0), RwLock::new(0));
    thread::scope(|scope| {
        for band in image.chunks_mut(WIDTH * 3) {
            scope.spawn(|| {
                for row in band.chunks_mut(WIDTH) {
                    row.iter_mut().for_each(|pixel| *pixel += 20);
                    let most = *row.iter().max().unwrap();
                    if most > *brightest.read().unwrap() {
                        let mut brightest = brightest.write().unwrap();
                        *brightest = most.max(*brightest);
                    }
                    rows_done.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        println!("{} of {HEIGHT} rows", rows_done.load(Ordering::Relaxed));
    });
    assert_eq!((image[0], brightest.into_inner().unwrap()), (20, 219));
}
