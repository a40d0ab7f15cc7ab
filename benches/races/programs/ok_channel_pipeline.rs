//! Workers share one receiver and a read-only word list, and send their counts on.
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

fn main() {
    let ignored = Arc::new(HashSet::from(["a", "the"]));
    let (lines, inbox) = mpsc::sync_channel::<String>(4);
    let inbox = Arc::new(Mutex::new(inbox));
    let (results, counts) = mpsc::channel();
    for _ in 0..3 {
        let (inbox, results, ignored) = (inbox.clone(), results.clone(), ignored.clone());
        thread::spawn(move || loop {
            let Ok(line) = inbox.lock().unwrap().recv() else { break };
            let words = line.split(' ').filter(|word| !ignored.contains(word));
            results.send(words.map(String::from).collect::<Vec<_>>()).unwrap();
        });
    }
    drop((results, ignored));
    let reader = thread::spawn(move || (0..60).try_for_each(|n| lines.send(format!("the line {}", n % 5))));
    let mut total = HashMap::new();
    for word in counts.into_iter().flatten() {
        *total.entry(word).or_insert(0) += 1;
    }
    reader.join().unwrap().unwrap();
    assert_eq!((total["line"], total["3"]), (60, 12));
}
