//! Starts a server on a free port. Each gives `None` if its program is not installed.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use color_eyre::Result;
use color_eyre::eyre::ensure;

use super::client::{Protocol, ask_redis};
use crate::bench::Bench;

const NODE: &str =
    "require('http').createServer((_, reply) => reply.end('hello')).listen(+process.argv[1], '127.0.0.1')";

pub struct Server {
    pub name: &'static str,
    pub port: u16,
    pub protocol: Protocol,
    child: Child,
}

impl Server {
    /// With over 1 GiB of keys.
    pub fn large_redis(bench: &Bench) -> Result<Option<Server>> {
        let server = Server::redis(bench, &[], &["--enable-debug-command", "yes"])?;
        server.iter().try_for_each(|it| ask_redis(it.port, "debug populate 5500000 key 100").map(drop))?;
        Ok(server)
    }

    /// `wrapper` runs it.
    pub fn redis_with_module(bench: &Bench, wrapper: &[&str]) -> Result<Option<Server>> {
        let (source, module) =
            (bench.write("sessions.c", include_str!("sessions.c"))?, bench.path("sessions.so"));
        bench.output(&["cc", "-g", "-O1", "-shared", "-fPIC", &source, "-o", &module])?;
        Server::redis(bench, wrapper, &["--loadmodule", &module])
    }

    fn redis(bench: &Bench, wrapper: &[&str], options: &[&str]) -> Result<Option<Server>> {
        let port = free_port()?;
        let command = ["redis-server", "--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""];
        Server::start(bench, ("redis-server", port, Protocol::Redis), &[wrapper, &command, options].concat())
    }

    pub fn nginx(bench: &Bench) -> Result<Option<Server>> {
        let (port, folder) = (free_port()?, bench.path(""));
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};"));
        let settings = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; {} server {{ listen 127.0.0.1:{port}; root .; }} }}",
            temporary.join(" ")
        );
        bench.write("index.html", "hello")?;
        let command = ["nginx", "-e", "stderr", "-p", &folder, "-c", &bench.write("nginx.conf", settings)?];
        Server::start(bench, ("nginx", port, Protocol::Http), &command)
    }

    /// It starts a thread for each request.
    pub fn python(bench: &Bench) -> Result<Option<Server>> {
        bench.write("index.html", "hello")?;
        let port = free_port()?;
        let command = ["python3", "-m", "http.server", "--bind", "127.0.0.1", &port.to_string()];
        Server::start(bench, ("python3", port, Protocol::Http), &command)
    }

    pub fn node(bench: &Bench) -> Result<Option<Server>> {
        let port = free_port()?;
        Server::start(bench, ("node", port, Protocol::Http), &["node", "-e", NODE, &port.to_string()])
    }

    fn start(
        bench: &Bench,
        (name, port, protocol): (&'static str, u16, Protocol),
        command: &[&str],
    ) -> Result<Option<Server>> {
        if which::which(name).is_err() {
            eprintln!("left out {name}, which is not installed");
            return Ok(None);
        }
        let child = bench.command(command).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let (server, began) = (Server { name, port, protocol, child }, Instant::now());
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            ensure!(began.elapsed() < Duration::from_secs(30), "{command:?} does not listen");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Some(server))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn wait(&mut self) -> Result<()> {
        Ok(self.child.wait().map(drop)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}
