//! A small key-value server and its clients, on tokio's threads and a loopback socket.

use std::collections::HashMap;
use std::io::Result;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, mpsc};

const CLIENTS: usize = 8;
const REQUESTS: usize = 2000;

type Store = Arc<Mutex<HashMap<String, usize>>>;

async fn serve(mut socket: TcpStream, store: Store, audit: mpsc::Sender<String>) -> Result<()> {
    let (input, mut output) = socket.split();
    let mut keys = BufReader::new(input).lines();
    while let Some(key) = keys.next_line().await? {
        let count = *store.lock().await.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1);
        audit.send(key).await.unwrap();
        output.write_all(format!("{count}\n").as_bytes()).await?;
    }
    Ok(())
}

async fn ask(server: SocketAddr) -> Result<()> {
    let mut socket = BufReader::new(TcpStream::connect(server).await?);
    for request in 0..REQUESTS {
        socket.write_all(format!("key-{}\n", request % 100).as_bytes()).await?;
        socket.read_line(&mut String::new()).await?;
        if request % 200 == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build()?.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (store, (audit, mut audited)) = (Store::default(), mpsc::channel(16));
        for _ in 0..CLIENTS {
            tokio::spawn(ask(listener.local_addr()?));
            tokio::spawn(serve(listener.accept().await?.0, store.clone(), audit.clone()));
        }
        drop(audit);
        let mut requests = 0;
        while audited.recv().await.is_some() {
            requests += 1;
        }
        assert_eq!(requests, CLIENTS * REQUESTS);
        Ok(())
    })
}
