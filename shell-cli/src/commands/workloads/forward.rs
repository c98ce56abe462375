//! `berth forward`: a port on this machine that leads to one of an instance.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Context;
use berth_api::client::{Client, ClientError, ExecOutput};
use berth_api::exec::CHUNK_BYTES;
use berth_api::reach::ForwardQuery;
use berth_core::model::FullName;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::failure::Failure;
use crate::global::{GivenName, Global};
use crate::output;
use crate::signals::stop_signal;

/// Lead a port on this machine to a TCP port of a running instance, until Ctrl-C
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth forward db 15432:5432\n  berth forward shop/web 8080:http"
)]
pub(crate) struct Args {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    /// PORT is a number inside the instance, or the name of one of its ports. A LOCAL_PORT of 0 is any
    /// free one
    #[arg(value_name = "LOCAL_PORT:PORT", value_parser = parse_ports)]
    ports: (u16, String),
    /// The address to listen on. Whoever reaches it reaches the instance
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    bind: IpAddr,
    /// The instance's slot [default: the lowest that runs, for each connection]
    #[arg(long, value_name = "N")]
    slot: Option<u32>,
    /// The process or container that has the port [default: the first that runs]
    #[arg(long, value_name = "ID")]
    resource: Option<String>,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let Args { name, ports: (local, port), bind, slot, resource } = args;
    let (workload, mut client, stop) = (global.resolve(name)?, global.client()?, stop_signal()?);
    let wanted = SocketAddr::new(bind, local);
    let listener =
        TcpListener::bind(wanted).await.with_context(|| format!("cannot listen on {wanted}"))?;
    let (address, query) = (
        listener.local_addr().map_err(anyhow::Error::from)?,
        ForwardQuery { slot, resource, port },
    );
    // A wrong name, port or token is better told now than at the first connection.
    drop(client.forward(&workload, &query).await?);
    global.show(&json!({ "address": address }), |_| {
        format!("{address} leads to port {} of {workload}. Ctrl-C ends that.", query.port)
    })?;
    let serve = async {
        loop {
            let (stream, from) = listener.accept().await.context("cannot take a connection")?;
            let carried = carry(client.clone(), workload.clone(), query.clone(), stream);
            tokio::spawn(async move {
                match carried.await {
                    Ok([sent, got]) => output::note(format_args!(
                        "{from}: sent {}, received {}",
                        output::bytes(sent),
                        output::bytes(got)
                    )),
                    Err(error) => output::warn(&format!("{from}: {error}")),
                }
            });
        }
    };
    tokio::select! {
        failed = serve => failed,
        () = stop => Ok(()),
    }
}

/// Returns how many bytes went each way.
async fn carry(
    mut client: Client,
    workload: FullName,
    query: ForwardQuery,
    mut stream: TcpStream,
) -> Result<[u64; 2], ClientError> {
    stream.set_nodelay(true).ok();
    let mut exec = client.forward(&workload, &query).await?;
    let ((mut from, mut to), input, mut sent, mut got) = (stream.split(), exec.input(), 0, 0);
    let send = async {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(count) = from.read(&mut buffer).await {
            if !input.send(&buffer[..count]).await || count == 0 {
                // The answer may still be coming.
                std::future::pending::<()>().await;
            }
            sent += count as u64;
        }
    };
    let receive = async {
        while let ExecOutput::Stdout(bytes) = exec.next().await?
            && to.write_all(&bytes).await.is_ok()
        {
            got += bytes.len() as u64;
        }
        Ok::<_, ClientError>(())
    };
    tokio::select! {
        ended = receive => ended?,
        () = send => {}
    }
    Ok([sent, got])
}

fn parse_ports(text: &str) -> Result<(u16, String), &'static str> {
    let (local, port) = text.split_once(':').unwrap_or((text, text));
    let local = local.parse().ok().filter(|_| !port.is_empty());
    Ok((local.ok_or("write LOCAL_PORT:PORT, as in 15432:5432")?, port.to_owned()))
}
