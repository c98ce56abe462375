//! One HTTP request, with exactly the headers that a test gives.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};

use crate::waiting::PATIENCE;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// `line` is such as `GET /`. The answer must give its length.
pub fn http(
    address: SocketAddr,
    line: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> io::Result<Reply> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let headers: String = headers.iter().flat_map(|&(name, it)| [name, ": ", it, "\r\n"]).collect();
    let length = body.len();
    let request = format!("{line} HTTP/1.1\r\n{headers}content-length: {length}\r\n\r\n{body}");
    let reply = exchange(&mut stream, &request)?;
    match reply.headers.contains_key("content-length") {
        true => Ok(reply),
        false => Err(io::Error::other(format!("no length in {reply:?}"))),
    }
}

/// Sends these very bytes, and reads one answer. That has no body unless it gives its length.
pub fn exchange(mut stream: impl Read + Write, request: &str) -> io::Result<Reply> {
    // The answer may come before all has been sent.
    stream.write_all(request.as_bytes()).and_then(|()| stream.flush()).ok();
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().take_while(|it| !it.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let status = head.first().and_then(|line| line.split(' ').nth(1)?.parse().ok());
    let status = status.ok_or_else(|| io::Error::other(format!("no status in {head:?}")))?;
    let pairs = head.iter().skip(1).filter_map(|line| line.split_once(':'));
    let headers: BTreeMap<_, _> =
        pairs.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    let length = headers.get("content-length").map_or(Ok(0), |length| length.parse());
    let mut body = vec![0; length.map_err(io::Error::other)?];
    reader.read_exact(&mut body)?;
    Ok(Reply { status, headers, body: String::from_utf8_lossy(&body).into_owned() })
}

/// All that a server sends for a `GET` before it hangs up, head included.
#[track_caller]
pub fn http_1_0(address: impl ToSocketAddrs, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

/// One of a node's own metrics that is a whole number.
pub fn metric(node: SocketAddr, name: &str) -> u64 {
    let text = http(node, "GET /metrics", &[("host", "berth")], "").unwrap().body;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
}
