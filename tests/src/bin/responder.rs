//! An HTTP server on loopback, at the port in `BERTH_PORT_HTTP`. Each answer's status is what the
//! file named by its argument holds, or 200 if there is none. Its body is `BERTH_EPOCH`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::{env, fs};

fn main() -> io::Result<()> {
    let file = env::args().nth(1).expect("a file");
    let [port, epoch] = ["BERTH_PORT_HTTP", "BERTH_EPOCH"].map(|name| env::var(name).expect(name));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.parse().expect("a number")))?;
    println!("listening on {port}");
    for mut stream in listener.incoming().flatten() {
        let head = BufReader::new(&stream).lines().map_while(Result::ok);
        head.take_while(|line| !line.is_empty()).for_each(drop);
        let status = fs::read_to_string(&file).unwrap_or_else(|_| "200".to_owned());
        stream.write_all(format!("HTTP/1.0 {status} Status\r\n\r\n{epoch}").as_bytes()).ok();
    }
    Ok(())
}
