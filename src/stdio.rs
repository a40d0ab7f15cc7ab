//! For the commands that speak a protocol on stdin and stdout.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

/// Moves the protocol to descriptors that close on exec, so that no child can read or write it.
pub fn take_standard_streams() -> io::Result<(File, File)> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    nix::unistd::dup2_stdout(io::stderr())?;
    Ok((input.into(), output.into()))
}
