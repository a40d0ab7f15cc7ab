//! A client that sends one request after another, and checks each answer.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::server::Server;

const KEYS: u64 = 10_000;
/// A redis client connects again after this many requests, so that connections come and go too.
const REQUESTS_PER_CONNECTION: u64 = 100;

#[derive(Clone, Copy)]
pub enum Protocol {
    Redis,
    Http,
}

pub struct Load {
    shared: Arc<(AtomicU64, AtomicBool)>,
    thread: JoinHandle<Outcome>,
}

#[derive(Default)]
pub struct Outcome {
    pub answered: u64,
    pub failed: u64,
    pub longest: Duration,
}

impl Load {
    pub fn start(&Server { port, protocol, .. }: &Server) -> Load {
        let shared = Arc::<(AtomicU64, AtomicBool)>::default();
        let own = shared.clone();
        let thread = std::thread::spawn(move || {
            let ((answered, is_stopped), mut outcome, mut connection) = (&*own, Outcome::default(), None);
            while !is_stopped.load(Relaxed) {
                let began = Instant::now();
                let is_right = match protocol {
                    Protocol::Redis => store_and_fetch(&mut connection, port, outcome.answered),
                    Protocol::Http => get(port),
                };
                outcome.longest = outcome.longest.max(began.elapsed());
                *(if matches!(is_right, Ok(true)) { &mut outcome.answered } else { &mut outcome.failed }) +=
                    1;
                answered.store(outcome.answered, Relaxed);
            }
            outcome
        });
        Load { shared, thread }
    }

    pub fn answered(&self) -> u64 {
        self.shared.0.load(Relaxed)
    }

    pub fn stop(self) -> Outcome {
        self.shared.1.store(true, Relaxed);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn connect(port: u16) -> io::Result<BufReader<TcpStream>> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(Duration::from_secs(60))).map(|()| BufReader::new(stream))
}

fn line_from(connection: &mut BufReader<TcpStream>) -> io::Result<String> {
    connection.lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
}

pub fn ask_redis(port: u16, command: &str) -> io::Result<String> {
    let mut connection = connect(port)?;
    connection.get_mut().write_all(format!("{command}\r\n").as_bytes())?;
    line_from(&mut connection)
}

/// Sets a key to 512 random digits, and gets it back.
fn store_and_fetch(kept: &mut Option<BufReader<TcpStream>>, port: u16, number: u64) -> io::Result<bool> {
    let usable = kept.take().filter(|_| !number.is_multiple_of(REQUESTS_PER_CONNECTION));
    let (mut connection, random) = (usable.map_or_else(|| connect(port), Ok)?, RandomState::new());
    let (key, value) =
        (number % KEYS, String::from_iter((0..32).map(|it| format!("{:016x}", random.hash_one(it)))));
    connection.get_mut().write_all(format!("set {key} {value}\r\nget {key}\r\n").as_bytes())?;
    let answer = [line_from(&mut connection)?, line_from(&mut connection)?, line_from(&mut connection)?];
    *kept = Some(connection);
    Ok(answer == ["+OK", "$512", &value])
}

fn get(port: u16) -> io::Result<bool> {
    let (mut connection, mut answer) = (connect(port)?, String::new());
    connection.get_mut().write_all(b"GET /index.html HTTP/1.0\r\n\r\n")?;
    connection.read_to_string(&mut answer)?;
    Ok(answer.contains(" 200 ") && answer.ends_with("hello"))
}
