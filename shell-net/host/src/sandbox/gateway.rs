//! A sandbox's only way in and out. Its network has nothing but loopback, so no packet of its own ever
//! leaves. The gateway has sockets on both sides, and copies between TCP connections: those to the
//! sandbox's ports, and those that the sandbox makes to what it is allowed.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_base::iptables::Table;
use berth_core::keeper::{Forward, Launch};
use berth_core::model::spec::{Destination, Sandbox};
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::route::{RouteScope, RouteType};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use super::members::is_ours;

/// For each port, and for all that goes out. Further connections wait.
const MAX_CONNECTIONS: usize = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const LOOPBACK_INDEX: u32 = 1;

struct Gateway {
    network: OwnedFd,
    sandbox: Sandbox,
    node_dir: PathBuf,
}

pub(crate) fn is_needed(launch: &Launch) -> bool {
    (launch.confinement.as_ref())
        .is_some_and(|it| !(it.sandbox.allow.is_empty() && launch.forwards.is_empty()))
}

/// Serves the sandbox whose network namespace this is, for as long as the runtime lasts.
pub(crate) async fn open(network: OwnedFd, launch: &Launch, node_dir: &Path) -> anyhow::Result<()> {
    let sandbox = launch.confinement.clone().context("it is no sandbox")?.sandbox;
    let gateway = Arc::new(Gateway { network, sandbox, node_dir: node_dir.to_owned() });
    for &forward in &launch.forwards {
        let listeners = listen(forward);
        for listener in
            listeners.with_context(|| format!("cannot listen on port {}", forward.outside))?
        {
            let gateway = gateway.clone();
            tokio::spawn(relay(listener, move |client| gateway.clone().lead_in(client, forward)));
        }
    }
    if !gateway.sandbox.allow.is_empty() {
        let listener = gateway.divert().await.context("cannot open what it is allowed")?;
        tokio::spawn(relay(listener, move |client| gateway.clone().lead_out(client)));
    }
    Ok(())
}

fn listen(forward @ Forward { outside, on, .. }: Forward) -> io::Result<Vec<TcpListener>> {
    let listen = |ip: IpAddr| {
        let socket = socket_for(ip)?;
        socket.set_reuseaddr(true)?;
        if ip.is_ipv6() {
            SockRef::from(&socket).set_only_v6(false)?;
        }
        socket.bind((ip, outside).into()).and_then(|()| socket.listen(1024))
    };
    let Some(ip) = on else {
        let any = listen(Ipv6Addr::UNSPECIFIED.into());
        return Ok(vec![any.or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into()))?]);
    };
    [ip].into_iter().chain(forward.also_on()).map(listen).collect()
}

fn socket_for(ip: IpAddr) -> io::Result<TcpSocket> {
    if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
}

/// Copies between each client and what `lead` connects it to.
async fn relay<F>(listener: TcpListener, lead: impl Fn(Arc<TcpStream>) -> F)
where
    F: Future<Output = io::Result<TcpStream>> + Send + 'static,
{
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let client = Arc::new(client);
        let server = lead(client.clone());
        tokio::spawn(async move {
            let _place = place;
            let Ok(mut server) = server.await else {
                // A reset, so that no client takes this for an empty answer.
                return SockRef::from(&*client).set_linger(Some(Duration::ZERO));
            };
            let mut client = Arc::into_inner(client).expect("`lead` has let go of it");
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
        });
    }
}

impl Gateway {
    /// Has every connection to an allowed address arrive at the listener. Others find no route.
    async fn divert(&self) -> anyhow::Result<TcpListener> {
        let (socket, (connection, kernel, _)) =
            self.inside(|| Ok((TcpSocket::new_v4()?, rtnetlink::new_connection()?)))?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (port, connection) = (socket.local_addr()?.port(), tokio::spawn(connection));
        let mut rules = format!("-A OUTPUT -d {} -j RETURN\n", Ipv4Addr::LOCALHOST);
        for range in self.sandbox.ways_out() {
            let route = RouteMessageBuilder::<Ipv4Addr>::new()
                .destination_prefix(range.network(), range.prefix_len())
                .output_interface(LOOPBACK_INDEX)
                .kind(RouteType::Local)
                .scope(RouteScope::Host);
            kernel.route().add(route.build()).replace().execute().await?;
            rules += &format!("-A OUTPUT -d {range} -p tcp -j REDIRECT --to-ports {port}\n");
        }
        connection.abort();
        self.inside(|| {
            Table { name: "nat", is_ipv6: false }.restore(&rules).map_err(io::Error::other)
        })?;
        Ok(socket.listen(1024)?)
    }

    async fn lead_in(
        self: Arc<Self>,
        client: Arc<TcpStream>,
        to: Forward,
    ) -> io::Result<TcpStream> {
        if to.on.is_some() && !is_ours(&self.node_dir, client.peer_addr()?.ip()).await? {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let connect = async |ip: IpAddr| {
            let socket = self.inside(|| socket_for(ip))?;
            tokio::time::timeout(CONNECT_TIMEOUT, socket.connect((ip, to.inside).into())).await?
        };
        match connect(Ipv4Addr::LOCALHOST.into()).await {
            Err(_) => connect(Ipv6Addr::LOCALHOST.into()).await,
            connected => connected,
        }
    }

    async fn lead_out(self: Arc<Self>, client: Arc<TcpStream>) -> io::Result<TcpStream> {
        let dialled = SockRef::from(&*client).original_dst_v4()?.as_socket_ipv4();
        let dialled = dialled.ok_or(io::ErrorKind::InvalidInput)?;
        let addresses: Vec<SocketAddr> = match self.sandbox.destination(*dialled.ip()) {
            None => Vec::new(),
            Some(Destination::Address(_)) => vec![dialled.into()],
            Some(Destination::Name(name)) => {
                tokio::net::lookup_host((name.as_str(), dialled.port())).await?.collect()
            }
        };
        for address in addresses {
            let is_ours = is_ours(&self.node_dir, address.ip()).await.unwrap_or(true);
            if self.sandbox.may_reach(address.ip(), is_ours)
                && let Ok(Ok(server)) =
                    tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await
            {
                return Ok(server);
            }
        }
        Err(io::ErrorKind::HostUnreachable.into())
    }

    /// A socket stays in the network in which it was made, and a program in that of its parent.
    fn inside<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let runtime = tokio::runtime::Handle::current();
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, || {
                let _runtime = runtime.enter();
                move_into_link_name_space(self.network.as_fd(), Some(LinkNameSpaceType::Network))?;
                work()
            });
            thread?.join().expect("it does not panic")
        })
    }
}
