//! `raconteur serve`.

use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;
use std::{io, thread};

use clap::{ArgGroup, Args};
use color_eyre::Result;
use color_eyre::eyre::eyre;
use raconteur_core::model::Pid;
use raconteur_core::trace::default_stream;
use raconteur_session::RemoteStub;

use super::output::say;
use super::target::TraceArg;
use crate::interruptions::Interruptions;

/// How often a waiting server looks for a signal that ends it.
const PULSE: Duration = Duration::from_millis(20);

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("connection").required(true))]
pub struct ServeArgs {
    #[command(flatten)]
    trace: TraceArg,
    /// Talk on stdin and stdout, for gdb's `target remote | raconteur serve TRACE --stdio`
    #[arg(long, group = "connection")]
    stdio: bool,
    /// Listen on PORT of the loopback interface, or on HOST:PORT. Port 0 picks a free one
    #[arg(long, group = "connection", value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Serve this process of the trace, not the one that crashed
    #[arg(short, long)]
    pid: Option<i32>,
}

pub fn run(args: &ServeArgs) -> Result<()> {
    let trace = args.trace.open()?;
    let stream = args.pid.map_or_else(|| Ok(default_stream(&trace)), |pid| trace.stream_of(Pid(pid)))?;
    let stub = RemoteStub::start(trace, stream)?;
    match args.listen {
        Some(address) => listen(&stub, address),
        None => Ok(stub.serve(io::stdin(), io::stdout().lock())?),
    }
}

/// Serves one gdb after another. A signal ends it in good order, so that temporary files go.
fn listen(stub: &RemoteStub, address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address).map_err(|error| {
        eyre!("cannot listen on {address}: {error}; choose another, or port 0 for a free one")
    })?;
    listener.set_nonblocking(true)?;
    let ending = Interruptions::new()?;
    if !address.ip().is_loopback() {
        say("whoever can reach this address can read all that the trace holds");
    }
    say(format_args!("waiting for gdb: target remote {}", listener.local_addr()?));
    while !ending.has_come() {
        match listener.accept() {
            Ok((connection, _)) => converse(stub, &connection, &ending).unwrap_or_else(say),
            Err(_) => thread::sleep(PULSE),
        }
    }
    Ok(())
}

fn converse(stub: &RemoteStub, connection: &TcpStream, ending: &Interruptions) -> Result<()> {
    connection.set_nodelay(true)?;
    let input = connection.try_clone()?;
    thread::scope(|scope| {
        let conversation = scope.spawn(|| stub.serve(input, connection).unwrap_or_else(say));
        while !conversation.is_finished() && !ending.has_come() {
            thread::sleep(PULSE);
        }
        let _ = connection.shutdown(Shutdown::Both);
    });
    Ok(())
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "give PORT or HOST:PORT, such as 1234".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_loopback_unless_it_names_a_host() {
        for (text, meant) in [("12", "127.0.0.1:12"), (":12", "127.0.0.1:12"), ("0.0.0.0:12", "0.0.0.0:12")] {
            assert_eq!(parse_address(text).unwrap().to_string(), meant);
        }
        assert!(parse_address("70000").is_err());
    }
}
