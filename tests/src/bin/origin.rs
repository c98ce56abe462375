//! A server to put behind the proxy. It dies at once on SIGTERM, whatever it is doing.
//!
//! At `BERTH_PORT_HTTP` it answers with its slot, its epoch, the request's head and the length of
//! its body, and prints the request's line. `/slow/MILLIS` waits first; `/fail` and `/drop` make
//! slot 0 answer 503 or hang up; `/ws` is a WebSocket echo. At `BERTH_PORT_UDP` it echoes
//! datagrams, from `ORIGIN_IP` if that is set.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;
use std::{env, thread};

fn main() -> io::Result<()> {
    let ip = env::var("ORIGIN_IP").map_or(Ipv4Addr::UNSPECIFIED, |ip| ip.parse().expect("an IP"));
    let address = |ip, name| Some((ip, env::var(name).ok()?.parse::<u16>().ok()?));
    if let Some(socket) = address(ip, "BERTH_PORT_UDP").map(UdpSocket::bind).transpose()? {
        thread::spawn(move || {
            let mut buffer = [0; 2048];
            while let Ok((length, client)) = socket.recv_from(&mut buffer) {
                socket.send_to(&buffer[..length], client).ok();
            }
        });
    }
    let http = address(Ipv4Addr::UNSPECIFIED, "BERTH_PORT_HTTP").expect("a port");
    for stream in TcpListener::bind(http)?.incoming().flatten() {
        thread::spawn(move || converse(&stream));
    }
    Ok(())
}

fn converse(mut stream: &TcpStream) -> io::Result<()> {
    let mut start = [0; 8];
    let [slot, epoch] = ["BERTH_SLOT", "BERTH_EPOCH"].map(|name| env::var(name).expect(name));
    let mut reader = BufReader::new(stream);
    loop {
        if reader.buffer().is_empty()
            && stream.peek(&mut start)? == start.len()
            && start == *b"GET /ws "
        {
            let mut socket =
                tungstenite::accept(stream).map_err(|error| io::Error::other(error.to_string()))?;
            while socket.read().and_then(|message| socket.send(message)).is_ok() {}
            return Ok(());
        }
        let head = Vec::from_iter(
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
            return Ok(());
        };
        let length = read_body(&mut reader, &head)?;
        if path != "/" {
            println!("{}", head[0]);
        }
        if let Some(millis) = path.strip_prefix("/slow/").and_then(|text| text.parse().ok()) {
            thread::sleep(Duration::from_millis(millis));
        }
        let status = match (path, slot.as_str()) {
            ("/drop", "0") => return Ok(()),
            ("/fail", "0") => 503,
            _ => 200,
        };
        let body = format!(
            "slot {slot}\nepoch {epoch}\n{}\nbody {length}\n",
            head.join("\n").to_lowercase()
        );
        stream.write_all(
            format!("HTTP/1.1 {status} Status\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .as_bytes(),
        )?;
    }
}

fn read_body(reader: &mut impl BufRead, head: &[String]) -> io::Result<u64> {
    let header = |name| {
        head.iter().find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.trim().to_owned()))
    };
    if header("transfer-encoding:").is_none() {
        let length = header("content-length:")
            .map_or(Ok(0), |text| text.parse())
            .map_err(io::Error::other)?;
        return io::copy(&mut reader.take(length), &mut io::sink());
    }
    let mut total = 0;
    loop {
        let mut line = String::new();
        reader.read_line(&mut line)?;
        let length = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        io::copy(&mut reader.take(length + 2), &mut io::sink())?;
        total += length;
        if length == 0 {
            return Ok(total);
        }
    }
}
