// A panic in one thread, and the ways in which another learns of it. The argument chooses the way.
use std::sync::{Arc, Mutex, mpsc};
use std::{panic, thread};

fn first(rows: &[u32]) -> u32 {
    rows[0] // raised
}

fn main() {
    match std::env::args().nth(1).unwrap().as_str() {
        "join" => {
            if thread::spawn(|| first(&[])).join().is_err() {
                panic!("the worker failed");
            }
        }
        "scope" => thread::scope(|scope| drop(scope.spawn(|| first(&[])))),
        "resume" => panic::resume_unwind(thread::spawn(|| first(&[])).join().unwrap_err()),
        "poison" => {
            let total = Arc::new(Mutex::new(0));
            let shared = total.clone();
            let _ = thread::spawn(move || {
                let mut total = shared.lock().unwrap();
                *total += first(&[]);
            })
            .join();
            let Ok(_total) = total.lock() else { panic!("no total") };
        }
        "receive" => {
            let (sender, receiver) = mpsc::channel();
            thread::spawn(move || sender.send(first(&[])));
            receiver.recv().unwrap();
        }
        "send" => {
            let (sender, receiver) = mpsc::sync_channel::<Vec<u32>>(0);
            thread::spawn(move || receiver.iter().map(|rows| first(&rows)).count());
            sender.send(Vec::new()).unwrap();
            sender.send(vec![1]).unwrap();
        }
        // An executor catches a task's panic, and hands it to whoever waits for the task.
        "task" => {
            let outcome = panic::catch_unwind(|| first(&[])).map_err(|_| "the task failed");
            outcome.unwrap();
        }
        // These two fail for reasons of their own, after a panic that was dealt with.
        "unrelated" => {
            let _ = thread::spawn(|| first(&[])).join();
            let limit: u32 = "many".parse().unwrap(); // on its own
            println!("{limit}");
        }
        _ => {
            let total = panic::catch_unwind(|| first(&[])).unwrap_or(0);
            println!("{total}");
            assert!(std::env::args().count() > 5); // on its own too
        }
    }
}
