//! The stdin, stdout and stderr of a try that runs beside others.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::thread::JoinHandle;

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use tempfile::SpooledTempFile;

use crate::recording::Stdio;

/// Longer output waits on the disk.
const MOST_IN_MEMORY: usize = 1 << 20;

/// What a try has written, until it can be shown in one piece. Each part has the output that it was meant for.
#[derive(Default)]
pub struct HeldOutput(Vec<(Holder, File)>);

enum Holder {
    /// A thread that empties a pipe or a terminal.
    Reader(JoinHandle<SpooledTempFile>),
    File(File),
}

/// Stands in for the search's own `stdio`, in which `None` is this process's. A stdin that is a file is read from `start`.
pub fn own_stdio(stdio: &Stdio, start: Option<u64>) -> io::Result<(Stdio, HeldOutput)> {
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    let ours = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
    let open = |index: usize| {
        stdio[index].as_ref().map_or(ours[index], AsFd::as_fd).try_clone_to_owned().map(File::from)
    };
    let (mut stdin, stdout, stderr) = (open(0)?, open(1)?, open(2)?);
    if stdin.metadata()?.is_file() {
        // A copy of the descriptor would share its position.
        stdin = File::open(format!("/proc/self/fd/{}", stdin.as_raw_fd()))?;
        stdin.seek(io::SeekFrom::Start(start.unwrap_or(0)))?;
    }
    let identity = |file: &File| file.metadata().map(|metadata| (metadata.dev(), metadata.ino()));
    let (are_one, mut held) = (identity(&stdout)? == identity(&stderr)?, HeldOutput::default());
    let stdout = held.stand_in_for(stdout)?;
    let stderr = if are_one { stdout.try_clone()? } else { held.stand_in_for(stderr)? };
    Ok(([stdin.into(), stdout, stderr].map(Some), held))
}

impl HeldOutput {
    fn stand_in_for(&mut self, output: File) -> io::Result<OwnedFd> {
        // A program may sync a file or seek in it, which a pipe would refuse.
        let kind = output.metadata()?.file_type();
        if kind.is_file() {
            let file = tempfile::tempfile()?;
            self.0.push((Holder::File(file.try_clone()?), output));
            return Ok(file.into());
        }
        // A device such as /dev/null keeps no order.
        if kind.is_char_device() && !output.is_terminal() {
            return Ok(output.into());
        }
        // A program buffers its output unless it sees a terminal, and a crash would lose its last lines.
        let (reader, writer) = match output.is_terminal() {
            true => terminal_like(&output)?,
            false => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        };
        let hold = move || {
            let mut held = SpooledTempFile::new(MOST_IN_MEMORY);
            let mut reader = File::from(reader);
            // A terminal's end is an error. So is a full disk, and then the program must still be able to write.
            let _ = io::copy(&mut reader, &mut held).or_else(|_| io::copy(&mut reader, &mut io::sink()));
            held
        };
        self.0.push((Holder::Reader(std::thread::Builder::new().spawn(hold)?), output));
        Ok(writer)
    }

    /// Call it once the try's processes have ended.
    pub fn show(self) {
        for (holder, mut output) in self.0 {
            match holder {
                Holder::Reader(thread) => drop(thread.join().map(|held| copy_whole(held, &mut output))),
                Holder::File(held) => copy_whole(held, &mut output),
            }
        }
    }
}

fn copy_whole(mut held: impl Read + Seek, output: &mut File) {
    // Whoever closes our output does not want the rest.
    let _ = held.rewind().and_then(|()| io::copy(&mut held, output));
}

/// The two ends of a new terminal. Unlike those of `openpty`, no try that starts meanwhile can inherit them.
fn terminal_like(real: &File) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    grantpt(&master).and_then(|()| unlockpt(&master))?;
    let slave =
        File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(ptsname_r(&master)?)?;
    // The real terminal will add the carriage returns.
    let mut modes = tcgetattr(&slave)?;
    modes.output_modes.remove(OutputModes::OPOST);
    tcsetattr(&slave, OptionalActions::Now, &modes)?;
    tcsetwinsize(&slave, tcgetwinsize(real)?)?;
    Ok((master.into(), slave.into()))
}
