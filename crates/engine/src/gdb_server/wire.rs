//! The framing of packets (gdb manual, "Remote Protocol, Overview").

use std::io::{self, BufReader, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use raconteur_core::model::Progress;
use raconteur_core::prose::hex;

/// gdb reads whole libraries through the connection, in packets of up to this size.
pub const PACKET_SIZE: usize = 1 << 17;

const CTRL_C: u8 = 3;
/// `#` and two hex digits.
const TRAILER: usize = 3;

/// One packet from gdb, from its `$` to its checksum.
pub struct Packet(Vec<u8>);

impl Packet {
    pub fn framed(&self) -> &[u8] {
        &self.0
    }

    pub fn body(&self) -> &[u8] {
        &self.0[1..self.0.len() - TRAILER]
    }
}

/// Carries Ctrl-C to the move under way. One that falls between two moves stops the second.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<Mutex<Progress>>);

impl Interrupt {
    pub fn progress(&self) -> Progress {
        self.lock().clone()
    }

    /// To be called once gdb is told of the interruption.
    pub fn clear(&self) {
        *self.lock() = Progress::default();
    }

    fn lock(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Splits the input into packets until it ends, or until one is too long to be from gdb.
/// Acknowledgements are dropped, since the connection is reliable.
pub fn read_packets(
    input: impl Read + Send + 'static,
    interrupt: Interrupt,
) -> io::Result<mpsc::Receiver<Packet>> {
    let (sender, packets) = mpsc::sync_channel(1);
    thread::Builder::new().name("gdb-input".into()).spawn(move || {
        let mut packet = Vec::new();
        for byte in BufReader::new(input).bytes().map_while(Result::ok) {
            if byte == b'$' || !packet.is_empty() {
                packet.push(byte);
            } else if byte == CTRL_C {
                interrupt.progress().cancel();
            }
            let complete = packet.len() > TRAILER && packet[packet.len() - TRAILER] == b'#';
            if packet.len() > PACKET_SIZE || complete && sender.send(Packet(packet.split_off(0))).is_err() {
                break;
            }
        }
        interrupt.progress().cancel();
    })?;
    Ok(packets)
}

/// What goes to gdb. gdbstub writes a byte at a time, so bytes wait here until a packet is whole.
pub struct Replies<W> {
    output: W,
    pending: Vec<u8>,
    pub acknowledges: bool,
    /// To be added to the body of gdbstub's next packet.
    pub addition: Option<&'static str>,
}

impl<W: Write> Replies<W> {
    pub fn new(output: W) -> Replies<W> {
        Replies { output, pending: Vec::new(), acknowledges: true, addition: None }
    }

    /// Answers a packet that gdbstub has not seen.
    pub fn reply(&mut self, body: &[u8]) -> io::Result<()> {
        self.pending.extend(self.acknowledges.then_some(b'+'));
        self.push_packet(body);
        self.send_pending()
    }

    /// Shows text in gdb's console. Only allowed while gdb waits for a stop.
    pub fn print(&mut self, text: &str) -> io::Result<()> {
        self.push_packet(format!("O{}", hex(text.as_bytes())).as_bytes());
        self.send_pending()
    }

    pub fn send_pending(&mut self) -> io::Result<()> {
        self.output.write_all(&self.pending)?;
        self.pending.clear();
        self.output.flush()
    }

    fn push_packet(&mut self, body: &[u8]) {
        let checksum = body.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte));
        self.pending.push(b'$');
        self.pending.extend(body);
        self.pending.extend(format!("#{checksum:02x}").bytes());
    }
}

impl<W: Write> gdbstub::conn::Connection for Replies<W> {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.pending.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(addition) = self.addition.take()
            && let Some(start) = self.pending.iter().position(|&byte| byte == b'$')
        {
            let packet = Packet(self.pending.split_off(start));
            self.push_packet(&[packet.body(), addition.as_bytes()].concat());
        }
        self.send_pending()
    }
}

/// Binary data as a packet carries it.
pub fn escape(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().flat_map(|&byte| match byte {
        b'#' | b'$' | b'}' | b'*' => vec![b'}', byte ^ 0x20],
        _ => vec![byte],
    })
}

/// Copies the part of an object that gdb asked for, and returns its length.
pub fn copy_part(object: &[u8], offset: u64, length: usize, buf: &mut [u8]) -> usize {
    let rest = object.get(offset as usize..).unwrap_or_default();
    let len = rest.len().min(length).min(buf.len());
    buf[..len].copy_from_slice(&rest[..len]);
    len
}
