//! Joining locks the users and then the rooms. The report locks them the other way round.
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

#[derive(Default)]
struct Chat {
    users: Mutex<Vec<String>>,
    rooms: Mutex<Vec<usize>>,
}

impl Chat {
    fn join(&self, name: &str) {
        let mut users = self.users.lock().unwrap(); // BUG
        users.push(name.to_owned());
        self.rooms.lock().unwrap().push(users.len()); // BUG
    }

    fn report(&self) {
        let rooms = self.rooms.lock().unwrap(); // BUG
        let users = self.users.lock().unwrap(); // BUG
        println!("{} users in {} rooms", users.len(), rooms.len());
    }
}

fn main() {
    let chat = Arc::new(Chat::default());
    let reporter = thread::spawn({
        let chat = chat.clone();
        move || {
            thread::sleep(Duration::from_millis(20));
            chat.report();
        }
    });
    chat.join("ada");
    reporter.join().unwrap();
}
