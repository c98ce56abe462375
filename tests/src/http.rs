//! One plain HTTP request, with exactly the headers that a test gives.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::PATIENCE;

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
    stream.write_all(request.as_bytes())?;

    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().take_while(|it| !it.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let status = head.first().and_then(|line| line.split(' ').nth(1)?.parse().ok());
    let pairs = head.iter().skip(1).filter_map(|line| line.split_once(':'));
    let headers: BTreeMap<_, _> =
        pairs.map(|(name, value)| (name.to_lowercase(), value.trim().to_owned())).collect();
    let length = headers.get("content-length").and_then(|length| length.parse().ok());
    let (status, length) = status.zip(length).ok_or_else(|| io::Error::other(head.join("\n")))?;
    let mut body = String::new();
    reader.take(length).read_to_string(&mut body)?;
    Ok(Reply { status, headers, body })
}
